// How much better speculation made a figure, and how sure the runs make that.
#pragma once

#include <optional>
#include <vector>

#include "outrider/result.pb.h"

namespace outrider::bench {

// A smaller gain or loss is break-even, if the runs also rule out one of kWidestBreakEven.
inline constexpr double kNoticeableGain = 1.03;
inline constexpr double kWidestBreakEven = 1.05;
// Two runs can agree by chance, and say next to nothing about the noise.
inline constexpr int kLeastRuns = 3;

struct Yardstick {
  // Returns 0 where the figure is absent.
  double (*read)(const Figures& figures);
  bool more_is_better = false;
};

struct Gain {
  struct Interval {
    double least;
    double most;
  };

  Verdict::Kind Kind() const;

  double overall;
  // Of each pair of runs that has the figure on both sides.
  std::vector<double> runs;
  // With 95% confidence. Absent with under kLeastRuns.
  std::optional<Interval> interval;
};

// Nothing if a side lacks the figure.
std::optional<Gain> MeasureGain(const Cell& cell, const Yardstick& yardstick);

}  // namespace outrider::bench
