#pragma once

#include <string>
#include <vector>

#include "outrider/model_shape.h"
#include "outrider/quantizer.h"

namespace outrider {

// The rank counts up to `most` that divide a model. 1 always does.
std::vector<int> RankCountsFor(const ModelShape& shape, int most);
bool Divides(int ranks, const ModelShape& shape);
// Throws Error, with the counts that would work, unless Divides.
void RequireDivides(int ranks, const ModelShape& shape, const std::string& model);

// A layer's matrices, by their Hugging Face names.
struct LayerStacks {
  WeightStack qkv;
  WeightStack output;
  WeightStack gate_up;
  WeightStack down;
};

// One rank's part of a model: a share of the heads, of the MLP and of the vocabulary. With one
// rank it is the whole. Plain data.
struct Shard {
  // `rank_count` must divide the model. `step` is QuantizerNeeds::input_step.
  explicit Shard(const ModelShape& model, int own_rank = 0, int rank_count = 1, int step = 1);

  LayerStacks Stacks(int layer) const;
  // Those of every layer, in the order in which they are loaded.
  std::vector<WeightStack> AllStacks() const;
  WeightStack OutputHead(const std::string& module) const;

  // Whether a product with this many of its inputs on each rank is cut there, so that the results
  // are added up. If not, it is cut between outputs, and its inputs and results are both joined.
  bool CutsInputs(int own_inputs) const {
    return ranks == 1 || (input_step > 0 && own_inputs % input_step == 0);
  }

  ModelShape whole;
  int rank;
  int ranks;
  int input_step;
  // This rank's. With fewer KV heads than ranks, several ranks have the same one.
  AttentionShape attention;
  int intermediate;
  // The last rank's share may be smaller.
  int vocabulary_share;
};

}  // namespace outrider
