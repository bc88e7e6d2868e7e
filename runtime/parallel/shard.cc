#include "runtime/parallel/shard.h"

#include <fmt/format.h>

#include <algorithm>

#include "outrider/error.h"

namespace outrider {

Cut CutAround(int index, int size, int stored) {
  return {index * size, std::max(stored - (index + 1) * size, 0)};
}

WeightModule ModulePart(const std::string& name, int index, int size, int stored) {
  const Cut cut = CutAround(index, size, stored);
  return {name, stored - cut.before - cut.after, cut};
}

bool Divides(int ranks, const ModelShape& shape) {
  if (ranks <= 1) return ranks == 1;
  const AttentionShape& attention = shape.attention;
  return attention.heads % ranks == 0 &&
         (attention.kv_heads % ranks == 0 || ranks % attention.kv_heads == 0) &&
         shape.hidden % (ranks * kColumnStep) == 0 &&
         shape.intermediate % (ranks * kColumnStep) == 0 &&
         (shape.experts.intermediate % (ranks * kColumnStep) == 0 ||
          shape.experts.count % ranks == 0) &&
         (ranks - 1) * Shard{.ranks = ranks}.VocabularyShare(shape.vocabulary) < shape.vocabulary;
}

std::vector<int> RankCountsFor(const ModelShape& shape, int most) {
  std::vector<int> counts;
  for (int ranks = 1; ranks <= std::min(most, shape.attention.heads); ++ranks) {
    if (Divides(ranks, shape)) counts.push_back(ranks);
  }
  return counts;
}

void RequireDivides(int ranks, const ModelShape& shape, const std::string& model) {
  if (Divides(ranks, shape)) return;
  throw Error(fmt::format(
      "tensor_parallel_size {} does not divide {}, which has {} attention heads, {} KV heads, a "
      "hidden size of {}, an MLP of {} and {} tokens; sizes that work: {}",
      ranks, model, shape.attention.heads, shape.attention.kv_heads, shape.hidden,
      shape.intermediate > 0 ? shape.intermediate : shape.experts.intermediate, shape.vocabulary,
      fmt::join(RankCountsFor(shape, shape.attention.heads), ", ")));
}

int Shard::Share(const std::string& module, int total) const {
  if (total % ranks != 0) {
    throw Error(fmt::format("{} ranks do not divide the {} of {}", ranks, total, module));
  }
  return total / ranks;
}

int Shard::VocabularyShare(int vocabulary) const {
  return CeilDiv(vocabulary, ranks * kColumnStep) * kColumnStep;
}

}  // namespace outrider
