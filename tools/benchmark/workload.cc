#include "tools/benchmark/workload.h"

#include <climits>
#include <numeric>
#include <utility>
#include <vector>

#include "outrider/error.h"
#include "outrider/noise.h"
#include "tools/benchmark/statistics.h"

namespace outrider::benchmark {
namespace {

Request MakeRequest(const Workload& workload, RequestId id) {
  Request request = {.id = id,
                     .sampling = workload.sampling,
                     .max_tokens = INT_MAX,
                     .top_logprobs = workload.top_logprobs,
                     .fixed_drafts = true,
                     .cache_salt = FreshSalt()};
  const int period = workload.repeat_period > 0 ? workload.repeat_period : INT_MAX;
  for (int position = 0; position < workload.prompt_tokens; ++position) {
    request.prompt.push_back(static_cast<TokenId>(RandomBits(id, position % period) % 32000));
  }
  if (workload.adjust) workload.adjust(request);
  return request;
}

struct Samples {
  std::vector<double> prefill_seconds;
  std::vector<double> step_seconds;
  std::vector<double> score_seconds;
  std::vector<double> propose_seconds;
  // Summed over the timed steps.
  double expert_share = 0;
  int64_t tokens = 0;
  int64_t context_tokens = 0;
};

void RunRound(Engine& engine, const Workload& workload, RequestId first_id, Samples& samples) {
  for (int i = 0; i < workload.requests; ++i) engine.Add(MakeRequest(workload, first_id + i));
  int64_t context = int64_t{workload.requests} * workload.prompt_tokens;
  // Returns how many requests got tokens.
  const auto step = [&] {
    const std::vector<Progress> progress = engine.Step();
    for (const Progress& one : progress) {
      if (one.failure) throw Error(one.failure->message);
      context += std::ssize(one.tokens);
    }
    return std::ssize(progress);
  };

  const double start = Now();
  while (step() < workload.requests) {
  }
  samples.prefill_seconds.push_back(Now() - start);

  const int64_t first_context = context;
  for (int i = 0; i < workload.steps; ++i) {
    samples.context_tokens += context;
    const double before = Now();
    step();
    samples.step_seconds.push_back(Now() - before);
    samples.propose_seconds.push_back(engine.LastStep().times.propose_seconds);
    samples.score_seconds.push_back(engine.LastStep().times.score_seconds);
    samples.expert_share += engine.LastStep().times.expert_share;
  }
  samples.tokens += context - first_context;
  for (int i = 0; i < workload.requests; ++i) engine.Cancel(first_id + i);
}

}  // namespace

Timing Run(Engine& engine, const Workload& workload) {
  Samples samples;
  for (RequestId round = 0; std::cmp_less(round, workload.rounds); ++round) {
    RunRound(engine, workload, round * workload.requests, samples);
  }
  const std::vector<double>& seconds = samples.step_seconds;
  if (seconds.empty()) return {Median(samples.prefill_seconds)};
  const auto steps = static_cast<double>(seconds.size());
  const auto tokens = static_cast<double>(samples.tokens);
  return {.prefill_seconds = Median(samples.prefill_seconds),
          .median_step_seconds = Median(seconds),
          .median_score_seconds = Median(samples.score_seconds),
          .median_propose_seconds = Median(samples.propose_seconds),
          .expert_share = samples.expert_share / steps,
          .tokens_per_second = tokens / std::reduce(seconds.begin(), seconds.end()),
          .tokens_per_step = tokens / steps,
          .mean_context_tokens = static_cast<double>(samples.context_tokens) / steps};
}

}  // namespace outrider::benchmark
