#pragma once

#include <span>

#include "core/engine/sequence.h"
#include "outrider/device.h"
#include "outrider/memory_needs.h"
#include "outrider/rows.h"
#include "outrider/sampler.h"

namespace outrider {

// A copy on the device of each running request's tokens and logit edits, brought up to date only
// when it is needed.
class DeviceHistory {
 public:
  DeviceHistory(Device& device, const PassLimits& limits);

  static MemoryNeeds Needs(const PassLimits& limits);

  // Device memory.
  const TokenId* Of(const Sequence& sequence) const { return tokens_.Data() + First(sequence); }
  // Copies each task's new tokens, and after them its draft's nodes, which the next call
  // overwrites.
  void Update(std::span<Task* const> tasks);

  // Queues their copy, the first time that it is asked for a residence.
  LogitEdits EditsOf(Sequence& sequence);

 private:
  int64_t First(const Sequence& sequence) const { return sequence.residence->slot * stride_; }

  Device& device_;
  int64_t stride_;
  DeviceArray<TokenId> tokens_;
  DeviceArray<TokenBias> biases_;
  DeviceArray<TokenId> stop_tokens_;
};

}  // namespace outrider
