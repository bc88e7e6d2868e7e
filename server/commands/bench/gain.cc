#include "server/commands/bench/gain.h"

#include <boost/math/distributions/students_t.hpp>
#include <cmath>

namespace outrider::bench {
namespace {

std::optional<double> GainOf(const Figures& on, const Figures& off, const Yardstick& yardstick) {
  const double with = yardstick.read(on);
  const double without = yardstick.read(off);
  if (with <= 0 || without <= 0) return std::nullopt;
  return yardstick.more_is_better ? with / without : without / with;
}

// Student's, of the logarithms, so that twice as fast and twice as slow weigh alike.
Gain::Interval ConfidenceInterval(const std::vector<double>& gains) {
  const auto count = static_cast<double>(gains.size());
  double mean = 0;
  for (const double gain : gains) mean += std::log(gain) / count;
  double variance = 0;
  for (const double gain : gains) variance += std::pow(std::log(gain) - mean, 2) / (count - 1);
  const double reach = boost::math::quantile(boost::math::students_t(count - 1), 0.975) *
                       std::sqrt(variance / count);
  return {std::exp(mean - reach), std::exp(mean + reach)};
}

}  // namespace

Verdict::Kind Gain::Kind() const {
  if (!interval) return Verdict::CANNOT_TELL;
  if (overall >= kNoticeableGain)
    return interval->least > 1 ? Verdict::HELPS : Verdict::CANNOT_TELL;
  if (overall <= 1 / kNoticeableGain)
    return interval->most < 1 ? Verdict::HURTS : Verdict::CANNOT_TELL;
  const bool is_narrow =
      interval->least > 1 / kWidestBreakEven && interval->most < kWidestBreakEven;
  return is_narrow ? Verdict::BREAK_EVEN : Verdict::CANNOT_TELL;
}

std::optional<Gain> MeasureGain(const Cell& cell, const Yardstick& yardstick) {
  const std::optional<double> overall =
      GainOf(cell.on().figures(), cell.off().figures(), yardstick);
  if (!overall) return std::nullopt;
  Gain gain = {*overall};
  for (int i = 0; i < cell.on().runs_size(); ++i) {
    if (const auto one = GainOf(cell.on().runs(i), cell.off().runs(i), yardstick))
      gain.runs.push_back(*one);
  }
  if (std::ssize(gain.runs) >= kLeastRuns) gain.interval = ConfidenceInterval(gain.runs);
  return gain;
}

}  // namespace outrider::bench
