// Drives the real engine, and times whole steps by the host's clock.
#pragma once

#include <functional>
#include <optional>

#include "core/engine/engine.h"
#include "outrider/request.h"

namespace outrider::benchmark {

struct Workload {
  int requests = 1;
  int prompt_tokens = 256;
  // Steps to time, from the one after every request has its first token.
  int steps = 64;
  // How often to do all that, with new requests.
  int rounds = 1;
  // Prompts are random, and repeat with this period unless it is 0.
  int repeat_period = 0;
  SamplingSettings sampling = {.temperature = 0};
  std::optional<int> top_logprobs;
  // If set, it has the last word on each request.
  std::function<void(Request&)> adjust;
};

struct Timing {
  // Until every request had its first token: the median of the rounds.
  double prefill_seconds = 0;
  double median_step_seconds = 0;
  // Of the target's pass alone, on the device.
  double median_score_seconds = 0;
  double median_propose_seconds = 0;
  // Of a mixture's experts, those that a pass read: the mean.
  double expert_share = 0;
  double tokens_per_second = 0;
  double tokens_per_step = 0;
  // Over the timed steps: the mean of all requests' lengths added up.
  double mean_context_tokens = 0;
};

// Leaves the engine empty.
Timing Run(Engine& engine, const Workload& workload);

}  // namespace outrider::benchmark
