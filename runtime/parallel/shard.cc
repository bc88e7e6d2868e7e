#include "runtime/parallel/shard.h"

#include <fmt/format.h>

#include <algorithm>

#include "outrider/error.h"

namespace outrider {
namespace {

// A matrix has a multiple of this many columns.
constexpr int kColumnStep = 8;

int VocabularyShare(const ModelShape& shape, int ranks) {
  return CeilDiv(shape.vocabulary, ranks * kColumnStep) * kColumnStep;
}

// Leaves part number `index` of `stored`, where each has `size`.
Cut CutAround(int index, int size, int stored) {
  return {index * size, std::max(stored - (index + 1) * size, 0)};
}

WeightModule ModulePart(const std::string& name, int index, int size, int stored) {
  const Cut cut = CutAround(index, size, stored);
  return {name, stored - cut.before - cut.after, cut};
}

}  // namespace

bool Divides(int ranks, const ModelShape& shape) {
  if (ranks <= 1) return ranks == 1;
  const AttentionShape& attention = shape.attention;
  return attention.heads % ranks == 0 &&
         (attention.kv_heads % ranks == 0 || ranks % attention.kv_heads == 0) &&
         shape.hidden % (ranks * kColumnStep) == 0 &&
         shape.intermediate % (ranks * kColumnStep) == 0 &&
         (ranks - 1) * VocabularyShare(shape, ranks) < shape.vocabulary;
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
      shape.intermediate, shape.vocabulary,
      fmt::join(RankCountsFor(shape, shape.attention.heads), ", ")));
}

Shard::Shard(const ModelShape& model, int own_rank, int rank_count, int step)
    : whole(model),
      rank(own_rank),
      ranks(rank_count),
      input_step(step),
      attention(model.attention),
      intermediate(model.intermediate / ranks),
      vocabulary_share(VocabularyShare(model, ranks)) {
  attention.heads /= ranks;
  attention.kv_heads = std::max(attention.kv_heads / ranks, 1);
}

LayerStacks Shard::Stacks(int layer) const {
  const std::string self_attn = fmt::format("model.layers.{}.self_attn.", layer);
  const std::string mlp = fmt::format("model.layers.{}.mlp.", layer);
  const auto own_part = [&](const std::string& name, int size) {
    return ModulePart(name, rank, size, size * ranks);
  };
  const auto kv_part = [&](const std::string& name) {
    const int sharing_ranks = std::max(ranks / whole.attention.kv_heads, 1);
    return ModulePart(name, rank / sharing_ranks, attention.KvWidth(), whole.attention.KvWidth());
  };
  const auto merging = [&](const std::string& name, int own_inputs) -> WeightStack {
    const int inputs = own_inputs * ranks;
    if (!CutsInputs(own_inputs)) return {{own_part(name, whole.hidden / ranks)}, inputs};
    return {{{name, whole.hidden}}, own_inputs, CutAround(rank, own_inputs, inputs)};
  };
  return {.qkv = {{own_part(self_attn + "q_proj", attention.QueryWidth()),
                   kv_part(self_attn + "k_proj"), kv_part(self_attn + "v_proj")},
                  whole.hidden},
          .output = merging(self_attn + "o_proj", attention.QueryWidth()),
          .gate_up = {{own_part(mlp + "gate_proj", intermediate),
                       own_part(mlp + "up_proj", intermediate)},
                      whole.hidden},
          .down = merging(mlp + "down_proj", intermediate)};
}

std::vector<WeightStack> Shard::AllStacks() const {
  std::vector<WeightStack> all;
  for (int layer = 0; layer < whole.Layers(); ++layer) {
    const LayerStacks stacks = Stacks(layer);
    all.insert(all.end(), {stacks.qkv, stacks.output, stacks.gate_up, stacks.down});
  }
  return all;
}

WeightStack Shard::OutputHead(const std::string& module) const {
  return {{ModulePart(module, rank, vocabulary_share, whole.vocabulary)}, whole.hidden};
}

}  // namespace outrider
