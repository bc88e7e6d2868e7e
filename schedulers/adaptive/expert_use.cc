#include "expert_use.h"

#include <algorithm>

namespace outrider::adaptive {

double ExpertUse::Share(int requests, double rows) const {
  return std::min(shares.At(requests + novelty * (rows - requests)), 1.0);
}

void ExpertUse::Correct(int requests, double rows, double share) {
  // A count has little noise, so it is followed more closely than a time.
  constexpr double kRate = 0.15;
  constexpr double kNudge = 0.1;
  const double expected = Share(requests, rows);
  if (expected <= 0) return;
  const double change = kRate * std::clamp(share / expected - 1, -0.5, 0.5);
  // The further rows take the error as far as the share depends on them.
  const double theirs = std::clamp(
      (Share(requests, rows + kNudge * (rows - requests)) / expected - 1) / kNudge, 0.0, 1.0);
  shares.Adjust(requests + novelty * (rows - requests), change * (1 - theirs) * (1 - theirs));
  novelty = std::clamp(novelty * (1 + 2 * change * theirs), 0.05, 1.5);
}

}  // namespace outrider::adaptive
