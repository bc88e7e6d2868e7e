#pragma once

#include <span>

#include "core/progress.h"
#include "core/sequence.h"
#include "outrider/matrix.h"
#include "outrider/memory_needs.h"
#include "outrider/rows.h"
#include "outrider/sampler.h"

namespace outrider {

// Gives committed tokens their log-probabilities under the target's raw distribution. It costs
// nothing, and no wait, in a step where no request asks for them.
class LogprobReader {
 public:
  // The references must outlive it.
  LogprobReader(Device& device, Sampler& sampler, const PassLimits& limits, int vocabulary);

  static MemoryNeeds Needs(const PassLimits& limits, int vocabulary);

  // Copies the rows that Fill may need, before the verifier overwrites them.
  void Save(std::span<Task* const> tasks, const Matrix& logits);
  // After the commit. progress[i] belongs to tasks[i].
  void Fill(std::span<Task* const> tasks, std::span<Progress> progress);

 private:
  Device& device_;
  Sampler& sampler_;
  DeviceMatrix raw_;
  DeviceArray<TokenLogprobs> results_;
};

}  // namespace outrider
