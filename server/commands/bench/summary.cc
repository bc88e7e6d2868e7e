#include "server/commands/bench/summary.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace outrider::bench {
namespace {

using Failures = google::protobuf::RepeatedPtrField<Failure>;
using Percentiles = Figures::Percentiles;

// Messages may each have their own numbers in them.
constexpr int kMostCauses = 8;

void AddFailures(const Run& run, const Workload& workload, Failures& failures) {
  for (size_t i = 0; i < run.outcomes.size(); ++i) {
    std::string cause = run.outcomes[i].failure;
    if (cause.empty()) continue;
    const auto find = [&] {
      return std::find_if(failures.begin(), failures.end(),
                          [&](const Failure& known) { return known.cause() == cause; });
    };
    if (find() == failures.end() && failures.size() >= kMostCauses) cause = "other causes";
    if (find() == failures.end()) {
      Failure& added = *failures.Add();
      added.set_cause(cause);
      added.set_first_prompt(workload.PromptOf(run.first_request + i).source);
    }
    find()->set_requests(find()->requests() + 1);
  }
}

Percentiles Milliseconds(const std::vector<double>& seconds) {
  Percentiles times;
  times.set_p50(1000 * Percentile(seconds, 50));
  times.set_p95(1000 * Percentile(seconds, 95));
  times.set_p99(1000 * Percentile(seconds, 99));
  return times;
}

Figures Measure(std::span<const Run> runs) {
  std::vector<double> first;
  std::vector<double> later;
  double tokens = 0;
  double seconds = 0;
  for (const Run& run : runs) {
    seconds += run.seconds;
    for (const Outcome& outcome : run.outcomes) {
      if (!outcome.failure.empty()) continue;
      tokens += outcome.tokens;
      first.push_back(outcome.first_token_seconds);
      if (outcome.token_seconds) later.push_back(*outcome.token_seconds);
    }
  }
  Figures figures;
  if (first.empty()) return figures;
  *figures.mutable_ttft() = Milliseconds(first);
  if (!later.empty()) *figures.mutable_tpot() = Milliseconds(later);
  figures.set_throughput(tokens / seconds);
  return figures;
}

template <typename T>
double SpreadOf(const std::vector<T>& runs, double (T::*figure)() const) {
  std::vector<double> values(runs.size());
  std::ranges::transform(runs, values.begin(), figure);
  const auto [least, most] = std::ranges::minmax(values);
  const double mean = std::reduce(values.begin(), values.end()) / static_cast<double>(runs.size());
  return mean > 0 ? (most - least) / 2 / mean : 0;
}

Percentiles SpreadOf(const std::vector<Percentiles>& runs) {
  Percentiles spread;
  spread.set_p50(SpreadOf(runs, &Percentiles::p50));
  spread.set_p95(SpreadOf(runs, &Percentiles::p95));
  spread.set_p99(SpreadOf(runs, &Percentiles::p99));
  return spread;
}

void SetSpread(Side& side) {
  std::vector<Figures> measured;
  std::vector<Percentiles> first;
  std::vector<Percentiles> later;
  for (const Figures& run : side.runs()) {
    if (run.has_throughput()) measured.push_back(run);
    if (run.has_ttft()) first.push_back(run.ttft());
    if (run.has_tpot()) later.push_back(run.tpot());
  }
  if (measured.size() < 2) return;
  Figures& spread = *side.mutable_spread();
  spread.set_throughput(SpreadOf(measured, &Figures::throughput));
  *spread.mutable_ttft() = SpreadOf(first);
  if (later.size() > 1) *spread.mutable_tpot() = SpreadOf(later);
}

}  // namespace

double Percentile(std::vector<double> values, double percent) {
  std::ranges::sort(values);
  const double place = percent / 100 * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(place);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)],
                   place - std::floor(place));
}

Side SummarizeSide(std::span<const Run> runs, const Workload& workload) {
  Side side;
  *side.mutable_figures() = Measure(runs);
  for (const Run& run : runs) {
    *side.add_runs() = Measure({&run, 1});
    side.set_requests(side.requests() + static_cast<int>(run.outcomes.size()));
    const int failed_before = CountFailed(side.failures());
    AddFailures(run, workload, *side.mutable_failures());
    side.add_failed_in_runs(CountFailed(side.failures()) - failed_before);
    for (const Outcome& outcome : run.outcomes) {
      side.set_drafted_tokens(side.drafted_tokens() + outcome.drafted_tokens);
    }
  }
  SetSpread(side);
  return side;
}

int CountDifferentAnswers(std::span<const Run> on, std::span<const Run> off) {
  int count = 0;
  for (size_t run = 0; run < on.size(); ++run) {
    for (size_t i = 0; i < on[run].outcomes.size(); ++i) {
      const Outcome& with = on[run].outcomes[i];
      const Outcome& without = off[run].outcomes[i];
      if (with.failure.empty() && without.failure.empty() && with.text_hash != without.text_hash)
        ++count;
    }
  }
  return count;
}

Acceptance SummarizeAcceptance(double temperature, Run run, const Workload& workload) {
  Acceptance summary;
  summary.set_temperature(temperature);
  const int count = static_cast<int>(run.outcomes.size());
  for (int i = 0; i < count; ++i) {
    if (workload.TemperatureOf(i, {&temperature, 1}) == temperature) {
      summary.set_requests(summary.requests() + 1);
    } else {
      run.outcomes[i] = {};
    }
  }
  AddFailures(run, workload, *summary.mutable_failures());
  std::vector<double> shares;
  for (int i = 0; i < count; ++i) {
    const Outcome& outcome = run.outcomes[i];
    if (!outcome.failure.empty() || outcome.drafted_tokens == 0) continue;
    summary.set_drafts(summary.drafts() + outcome.drafts);
    summary.set_drafted_tokens(summary.drafted_tokens() + outcome.drafted_tokens);
    summary.set_accepted_tokens(summary.accepted_tokens() + outcome.accepted_tokens);
    shares.push_back(static_cast<double>(outcome.accepted_tokens) / outcome.drafted_tokens);
    (*summary.mutable_by_prompt())[i] = shares.back();
  }
  summary.set_requests_without_drafts(summary.requests() - CountFailed(summary.failures()) -
                                      static_cast<int>(shares.size()));
  if (shares.empty()) return summary;
  summary.set_overall(static_cast<double>(summary.accepted_tokens()) / summary.drafted_tokens());
  summary.set_p10(Percentile(shares, 10));
  summary.set_p50(Percentile(shares, 50));
  summary.set_p90(Percentile(shares, 90));
  return summary;
}

int CountFailed(const Failures& failures) {
  int count = 0;
  for (const Failure& failure : failures) count += failure.requests();
  return count;
}

}  // namespace outrider::bench
