#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "outrider/model_shape.h"
#include "tools/benchmark/card_limits.h"

namespace outrider::benchmark {

struct Goal {
  static Goal AtLeast(double bound) { return {bound, true}; }
  static Goal AtMost(double bound) { return {bound, false}; }
  bool MetBy(double value) const { return at_least ? value >= bound : value <= bound; }

  double bound;
  bool at_least;
};

struct Result {
  std::string what;
  double value;
  Goal goal;
  // The absolute figures behind the ratio.
  std::string detail;
};

struct Setting {
  // Holds a folder with a config.json for each of 1b, 8b and 70b.
  std::filesystem::path shapes;
  // Of the 8B.
  ModelShape shape;
  CardLimits limits;
};

struct Target {
  std::string name;
  std::function<std::vector<Result>(const Setting&)> measure;
};

std::vector<Target> AllTargets();

}  // namespace outrider::benchmark
