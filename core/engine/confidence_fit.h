#pragma once

#include <algorithm>

namespace outrider {

// The chance that a guess is accepted, as a straight line in its confidence through the latest
// thousand or so that were verified.
class ConfidenceFit {
 public:
  void Add(double confidence, bool accepted) {
    count_ = count_ * kMemory + 1;
    x_ = x_ * kMemory + confidence;
    xx_ = xx_ * kMemory + confidence * confidence;
    y_ = y_ * kMemory + (accepted ? 1 : 0);
    xy_ = xy_ * kMemory + (accepted ? confidence : 0);
  }

  // The points (0, 0) and (1, 1) always count too, so with no others it gives the confidence.
  double Chance(double confidence) const {
    const double count = count_ + 2;
    const double mean_x = (x_ + 1) / count;
    const double mean_y = (y_ + 1) / count;
    const double slope = (xy_ + 1 - count * mean_x * mean_y) / (xx_ + 1 - count * mean_x * mean_x);
    return std::clamp(mean_y + slope * (confidence - mean_x), 0.0, 1.0);
  }

 private:
  static constexpr double kMemory = 0.999;

  // Sums, with x the confidence and y the outcome.
  double count_ = 0;
  double x_ = 0;
  double xx_ = 0;
  double y_ = 0;
  double xy_ = 0;
};

}  // namespace outrider
