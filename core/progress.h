#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "outrider/request.h"
#include "outrider/sampler.h"
#include "outrider/types.h"

namespace outrider {

struct SpeculationCounts {
  // Passes that verified at least one drafted token.
  int64_t steps = 0;
  // Drafted tokens that were verified, and those of them that entered the answer.
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;
};

// What one step did for one request.
struct Progress {
  RequestId id = 0;
  // At least one. A stop token is included, as the last.
  std::vector<TokenId> tokens;
  // kStopToken or kLength, once the request has ended.
  std::optional<EndReason> end;
  // For the whole request so far.
  SpeculationCounts speculation;
  // One for each of `tokens`, if the request set top_logprobs.
  std::vector<TokenLogprobs> logprobs;
};

}  // namespace outrider
