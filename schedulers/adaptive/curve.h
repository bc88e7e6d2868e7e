#pragma once

#include <cstddef>
#include <map>
#include <vector>

namespace outrider::adaptive {

// Seconds by a count: straight lines from the origin through some knots, and on past the last.
class Curve {
 public:
  Curve() = default;
  // `knots` rise from 1. Values are taken from `measured`, or from lines through its points. Noise
  // only adds time, so no point may lie above a later one.
  Curve(std::vector<int> knots, std::map<int, double> measured);

  double At(double count) const;
  // Scales the value at `count` by about 1 + `change`, through the knots around it.
  void Adjust(double count, double change);

 private:
  struct Place {
    size_t upper;
    // From the knot before it, or the origin.
    double share;
  };
  Place Locate(double count) const;

  std::vector<int> knots_;
  std::vector<double> seconds_;
};

}  // namespace outrider::adaptive
