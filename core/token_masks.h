#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/sequence.h"
#include "outrider/device.h"
#include "outrider/memory_needs.h"
#include "outrider/rows.h"
#include "outrider/sampler.h"

namespace outrider {

// The tokens that grammars allow after each node of a step's drafts. `device` must outlive it.
class TokenMasks {
 public:
  TokenMasks(Device& device, const PassLimits& limits, int vocabulary);

  static MemoryNeeds Needs(const PassLimits& limits, int vocabulary);

  // Queues a mask for each row of `rows` whose task has a grammar and whose path keeps to it. The
  // first node that strays is masked out in its parent's row, so the rows below it never count.
  // It works on the host, so call it while the target's pass runs.
  void Apply(std::span<Task* const> tasks, std::span<SampleRow> rows);

 private:
  void Walk(const Task& task, int node, std::span<SampleRow> rows);

  size_t words_;
  DeviceArray<uint32_t> device_masks_;
  std::vector<uint32_t> masks_;
  size_t used_words_ = 0;
};

}  // namespace outrider
