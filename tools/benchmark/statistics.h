#pragma once

#include <algorithm>
#include <vector>

namespace outrider::benchmark {

inline double Median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace outrider::benchmark
