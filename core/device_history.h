#pragma once

#include <span>

#include "core/sequence.h"
#include "outrider/device.h"
#include "outrider/memory_needs.h"
#include "outrider/rows.h"

namespace outrider {

// A copy on the device of each running request's tokens, brought up to date only when it is needed.
class DeviceHistory {
 public:
  DeviceHistory(Device& device, const PassLimits& limits);

  static MemoryNeeds Needs(const PassLimits& limits);

  // Device memory.
  const TokenId* Of(const Sequence& sequence) const { return tokens_.Data() + First(sequence); }
  // Copies each task's new tokens, and after them its draft's nodes, which the next call
  // overwrites.
  void Update(std::span<Task* const> tasks);

 private:
  int64_t First(const Sequence& sequence) const { return sequence.residence->slot * stride_; }

  Device& device_;
  int64_t stride_;
  DeviceArray<TokenId> tokens_;
};

}  // namespace outrider
