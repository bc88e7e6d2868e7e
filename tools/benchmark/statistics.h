#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

namespace outrider::benchmark {

// In seconds.
inline double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Keeps a request from finding an earlier one's prompt cached.
inline std::string FreshSalt() {
  return std::to_string(std::chrono::steady_clock::now().time_since_epoch().count());
}

inline double Mean(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

inline double Quantile(std::vector<double> values, double share) {
  const auto place =
      values.begin() + static_cast<int64_t>(share * static_cast<double>(values.size()));
  std::ranges::nth_element(values, place);
  return *place;
}

inline double Median(const std::vector<double>& values) { return Quantile(values, 0.5); }

}  // namespace outrider::benchmark
