// Conversions between float32 and the bits of 16-bit formats, for host and device.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "outrider/types.h"

namespace outrider {

OUTRIDER_HOST_DEVICE inline float FromBFloat16(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

// Rounds to nearest, ties to even.
OUTRIDER_HOST_DEVICE inline uint16_t ToBFloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return 0x7FC0;
  return static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

OUTRIDER_HOST_DEVICE inline float FromFloat16(uint16_t bits) {
  const uint32_t moved = (bits & 0x8000U) << 16 | (bits & 0x7FFFU) << 13;
  if ((bits & 0x7C00) == 0x7C00) return std::bit_cast<float>(moved | 0x7F800000);
  // Multiplying corrects the exponent's bias, for subnormal values too.
  return std::bit_cast<float>(moved) * 0x1p112F;
}

// Whether `value` is finite once it is rounded to a float `type`.
OUTRIDER_HOST_DEVICE inline bool IsFiniteAs(DType type, float value) {
  if (type == DType::kFloat16) return fabsf(value) < 65520;
  return fabsf(value) < (type == DType::kBFloat16 ? 0x1.ffp127F : INFINITY);
}

// Of a float `type`. All are set in a NaN or an infinity, and in nothing else.
OUTRIDER_HOST_DEVICE constexpr uint32_t ExponentBits(DType type) {
  if (type == DType::kFloat32) return 0x7F800000;
  return type == DType::kBFloat16 ? 0x7F80 : 0x7C00;
}

}  // namespace outrider
