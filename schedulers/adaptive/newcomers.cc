#include "newcomers.h"

#include <algorithm>
#include <cmath>

namespace outrider::adaptive {

void Newcomers::Add(bool finds_others, double step_seconds) {
  constexpr double kRemembered = 30;
  const double rate = 1 / std::min(++count_, kRemembered);
  interrupting_ = std::lerp(interrupting_, finds_others ? 1.0 : 0.0, rate);
  // A mean of logarithms is near the median.
  log_seconds_ = std::lerp(log_seconds_, std::log(step_seconds), rate);
}

double Newcomers::FirstTokenSeconds() const {
  // No client gets one sooner over a network, or would notice a share of less.
  constexpr double kLeastSeconds = 0.02;
  return std::max(std::exp(log_seconds_), kLeastSeconds);
}

// By Little's law, the requests that run are in proportion to the time that a token takes.
double UndraftedStepSeconds(const CostModel& costs, const StepLoad& decoding, double token_seconds,
                            int most_requests) {
  constexpr int kRounds = 4;
  double seconds = costs.Seconds(decoding);
  for (int round = 0; round < kRounds; ++round) {
    const double rows =
        std::min<double>(decoding.requests * seconds / token_seconds, most_requests);
    const double factor = rows / decoding.requests;
    seconds = costs.Seconds({.requests = static_cast<int>(std::lround(rows)),
                             .rows = rows,
                             .logit_rows = rows,
                             .keys = factor * decoding.keys,
                             .pairs = factor * decoding.pairs});
  }
  return seconds;
}

}  // namespace outrider::adaptive
