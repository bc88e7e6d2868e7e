#include "core/device_history.h"

#include <vector>

namespace outrider {

DeviceHistory::DeviceHistory(Device& device, const PassLimits& limits)
    : device_(device), stride_(limits.context), tokens_(device, limits.requests * stride_) {}

MemoryNeeds DeviceHistory::Needs(const PassLimits& limits) {
  return {.bytes_per_slot = limits.context * sizeof(TokenId)};
}

// A prompt is one upload. The few tokens of a step are gathered over all requests into one scatter.
void DeviceHistory::Update(std::span<Task* const> tasks) {
  std::vector<IndexedValue> values;
  for (const Task* task : tasks) {
    Sequence& sequence = *task->sequence;
    int& mirrored = sequence.residence->mirrored;
    const int64_t first = First(sequence);
    if (sequence.Length() - mirrored > kMaxDraftNodes) {
      tokens_.Upload(std::span(sequence.tokens).subspan(mirrored), first + mirrored);
      mirrored = sequence.Length();
    }
    for (; mirrored < sequence.Length(); ++mirrored) {
      values.push_back({first + mirrored, sequence.tokens[mirrored]});
    }
    for (int node = 1; node < task->draft.size; ++node) {
      values.push_back({first + task->RootPosition() + node, task->draft.token[node]});
    }
  }
  device_.Scatter(tokens_.Data(), values);
}

}  // namespace outrider
