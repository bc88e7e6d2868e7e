#pragma once

#include <filesystem>

namespace outrider::benchmark {

// Seconds from starting `program serve` on a dummy model until it listens. Throws Error, with the
// server's log, if it never does.
double MeasureStart(const std::filesystem::path& program, const std::filesystem::path& model);

}  // namespace outrider::benchmark
