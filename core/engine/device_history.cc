#include "core/engine/device_history.h"

#include <utility>
#include <vector>

namespace outrider {

DeviceHistory::DeviceHistory(Device& device, const PassLimits& limits)
    : device_(device),
      stride_(limits.context),
      tokens_(device, limits.requests * stride_),
      biases_(device, static_cast<size_t>(limits.requests) * kMaxTokenBiases),
      stop_tokens_(device, static_cast<size_t>(limits.requests) * kMaxStopTokens) {}

MemoryNeeds DeviceHistory::Needs(const PassLimits& limits) {
  return {.bytes_per_slot = (limits.context + kMaxStopTokens) * sizeof(TokenId) +
                            kMaxTokenBiases * sizeof(TokenBias)};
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

LogitEdits DeviceHistory::EditsOf(Sequence& sequence) {
  const Request& request = sequence.request;
  Residence& residence = *sequence.residence;
  const size_t first_bias = static_cast<size_t>(residence.slot) * kMaxTokenBiases;
  const size_t first_stop = static_cast<size_t>(residence.slot) * kMaxStopTokens;
  const bool bans = request.min_tokens > 0 && !request.stop_tokens.empty();
  if (!std::exchange(residence.edits_mirrored, true)) {
    if (!request.logit_bias.empty()) biases_.Upload(request.logit_bias, first_bias);
    if (bans) stop_tokens_.Upload(request.stop_tokens, first_stop);
  }
  return {.biases = biases_.Data() + first_bias,
          .bias_count = static_cast<int32_t>(request.logit_bias.size()),
          .stop_tokens = stop_tokens_.Data() + first_stop,
          .stop_count = static_cast<int32_t>(request.stop_tokens.size()),
          .min_length = bans ? sequence.min_length : 0};
}

}  // namespace outrider
