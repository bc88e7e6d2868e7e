#pragma once

#include <cmath>

namespace outrider {

// 1 / rms. NaN if the squares overflowed, since a scale of 0 would give plausible zeros.
__device__ inline float NormScale(float squares, int count, float epsilon) {
  return squares < INFINITY ? rsqrtf(squares / count + epsilon) : NAN;
}

}  // namespace outrider
