#include "curve.h"

#include <algorithm>
#include <boost/range/adaptor/reversed.hpp>
#include <cmath>
#include <utility>

namespace outrider::adaptive {
namespace {

// Adjust multiplies, so a value must not be 0.
constexpr double kLeastSeconds = 1e-8;

}  // namespace

Curve::Curve(std::vector<int> knots, std::map<int, double> measured) {
  double least = INFINITY;
  for (auto& [count, seconds] : boost::adaptors::reverse(measured)) {
    seconds = least = std::min(least, seconds);
  }
  for (const auto& [count, seconds] : measured) {
    knots_.push_back(count);
    seconds_.push_back(std::max(seconds, kLeastSeconds));
  }
  std::vector<double> filled(knots.size());
  std::ranges::transform(knots, filled.begin(),
                         [&](int knot) { return std::max(At(knot), kLeastSeconds); });
  knots_ = std::move(knots);
  seconds_ = std::move(filled);
}

Curve::Place Curve::Locate(double count) const {
  const auto upper = std::lower_bound(knots_.begin(), knots_.end() - 1, count);
  const int lower = upper == knots_.begin() ? 0 : upper[-1];
  return {static_cast<size_t>(upper - knots_.begin()), (count - lower) / (*upper - lower)};
}

double Curve::At(double count) const {
  if (knots_.empty()) return 0;
  const auto [upper, share] = Locate(count);
  const double lower = upper == 0 ? 0 : seconds_[upper - 1];
  const double line = lower + share * (seconds_[upper] - lower);
  return share > 1 ? std::max(line, seconds_[upper]) : line;
}

void Curve::Adjust(double count, double change) {
  if (knots_.empty() || count <= 0) return;
  const auto [upper, share] = Locate(count);
  seconds_[upper] *= 1 + change * std::min(share, 1.0);
  if (upper > 0) seconds_[upper - 1] *= 1 + change * std::max(1 - share, 0.0);
}

}  // namespace outrider::adaptive
