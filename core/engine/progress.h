#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/engine/failure.h"
#include "core/engine/full_draft.h"
#include "outrider/request.h"
#include "outrider/sampler.h"
#include "outrider/scheduler.h"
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
  // At least one, unless it failed. A stop token is included, as the last.
  std::vector<TokenId> tokens;
  // kStopToken or kLength, once the request has ended.
  std::optional<EndReason> end;
  // In place of `end`, if the request failed after `tokens`. The engine has dropped it.
  std::optional<Failure> failure;
  // For the whole request so far.
  SpeculationCounts speculation;
  // One for each of `tokens`, if the request set top_logprobs.
  std::vector<TokenLogprobs> logprobs;
  // With its first token, if it set prompt_logprobs: one for each prompt token but the first.
  std::vector<TokenLogprobs> prompt_logprobs;
  // About this step's draft.
  RequestReport draft;
  // Tokens of the prompt that were found cached.
  int cached_tokens = 0;
  // Tokens of the prediction that the draft had, and those of them that were accepted.
  int predicted = 0;
  int predicted_rightly = 0;
  // One for each of `tokens`, if the engine has a proposer.
  std::vector<TokenScore> scores;
};

struct EngineStats {
  int running = 0;
  int waiting = 0;
  int free_pages = 0;
  // Since the start.
  int64_t preemptions = 0;
  int64_t proposer_faults = 0;
  SchedulerStats scheduler;
};

// What one step did as a whole.
struct StepSummary {
  // Of the target's pass.
  int rows = 0;
  StepTimes times;
  // The requests that took a slot, at first or after preemption.
  std::vector<RequestId> admitted;
};

}  // namespace outrider
