// What the figures mean.
#pragma once

#include "outrider/result.pb.h"
#include "server/setup/flags/bench_options.h"

namespace outrider::bench {

// The usual rule of thumb, for chains.
inline constexpr double kLosingAcceptance = 0.5;
inline constexpr double kWinningAcceptance = 0.65;
inline constexpr double kNoticeableDrop = 0.05;

// `result` has the servers, the method and the acceptance.
Verdict Judge(const Cell& cell, Slo slo, const Result& result);

Comparison Compare(const Result& earlier, const Result& now);

}  // namespace outrider::bench
