#pragma once

#include <string>
#include <vector>

#include "outrider/model_shape.h"
#include "outrider/quantizer.h"

namespace outrider {

// A matrix has a multiple of this many columns.
inline constexpr int kColumnStep = 8;

// The rank counts up to `most` that divide a model. 1 always does.
std::vector<int> RankCountsFor(const ModelShape& shape, int most);
bool Divides(int ranks, const ModelShape& shape);
// Throws Error, with the counts that would work, unless Divides.
void RequireDivides(int ranks, const ModelShape& shape, const std::string& model);

// How one rank cuts matrices. With one rank it keeps them whole. Plain data.
struct Shard {
  // Its equal part of `total` heads or columns. Throws Error, naming `module`, if there is none.
  int Share(const std::string& module, int total) const;
  // The last rank may have fewer tokens.
  int VocabularyShare(int vocabulary) const;

  // Whether a product with this many of its inputs on each rank is cut there, so that the results
  // are added up. If not, it is cut between outputs, and its inputs and results are both joined.
  bool CutsInputs(int own_inputs) const {
    return ranks == 1 || (input_step > 0 && own_inputs % input_step == 0);
  }

  int rank = 0;
  int ranks = 1;
  // QuantizerNeeds::input_step.
  int input_step = 1;
  // As ModelConfig::enable_expert_parallel.
  bool expert_parallel = false;
};

// Leaves part number `index` of `stored`, where each but the last has `size`.
Cut CutAround(int index, int size, int stored);
WeightModule ModulePart(const std::string& name, int index, int size, int stored);

}  // namespace outrider
