#include "tools/benchmark/workload.h"

#include <chrono>
#include <climits>
#include <numeric>

#include "outrider/noise.h"
#include "tools/benchmark/statistics.h"

namespace outrider::benchmark {
namespace {

double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Request MakeRequest(const Workload& workload, RequestId id) {
  Request request = {.id = id, .sampling = workload.sampling, .max_tokens = INT_MAX};
  for (int position = 0; position < workload.prompt_tokens; ++position) {
    request.prompt.push_back(static_cast<TokenId>(RandomBits(id, position) % 32000));
  }
  return request;
}

}  // namespace

Timing Run(Engine& engine, const Workload& workload) {
  for (int id = 0; id < workload.requests; ++id) engine.Add(MakeRequest(workload, id));
  int64_t context = int64_t{workload.requests} * workload.prompt_tokens;
  const auto step = [&] {
    const std::vector<Progress> progress = engine.Step();
    for (const Progress& one : progress) context += std::ssize(one.tokens);
    return std::ssize(progress);
  };

  Timing timing;
  const double start = Now();
  while (step() < workload.requests) {
  }
  timing.prefill_seconds = Now() - start;

  const int64_t first_context = context;
  std::vector<double> seconds;
  for (int i = 0; i < workload.steps; ++i) {
    timing.mean_context_tokens += static_cast<double>(context) / workload.steps;
    const double before = Now();
    step();
    seconds.push_back(Now() - before);
  }
  if (!seconds.empty()) {
    timing.median_step_seconds = Median(seconds);
    timing.tokens_per_second =
        static_cast<double>(context - first_context) / std::reduce(seconds.begin(), seconds.end());
  }
  for (int id = 0; id < workload.requests; ++id) engine.Cancel(id);
  return timing;
}

}  // namespace outrider::benchmark
