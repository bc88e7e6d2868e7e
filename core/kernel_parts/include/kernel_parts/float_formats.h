// Conversions between float32 and the bits of smaller formats, for host and device.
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

inline constexpr float kLargestE4m3 = 448;

// E4M3 has no infinity, and 0x7F and 0xFF are NaN.
OUTRIDER_HOST_DEVICE inline float FromE4m3(uint8_t bits) {
  if ((bits & 0x7F) == 0x7F) return NAN;
  return std::bit_cast<float>((bits & 0x80U) << 24 | (bits & 0x7FU) << 20) * 0x1p120F;
}

// Rounds to nearest, ties to even, and saturates. Only NaN gives NaN.
OUTRIDER_HOST_DEVICE inline uint8_t ToE4m3(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 24 & 0x80;
  const float size = fabsf(value);
  if (!(size < kLargestE4m3)) return sign | (size >= kLargestE4m3 ? 0x7E : 0x7F);
  // Subnormal values are steps of 2^-9, which is what the last bit of 2^14 is worth.
  if (size < 0x1p-6F) return sign | (std::bit_cast<uint32_t>(size + 0x1p14F) & 0xF);
  const auto bits = std::bit_cast<uint32_t>(size);
  return sign | (((bits + 0x7FFFF + (bits >> 20 & 1)) >> 20) - (120 << 3));
}

// 2 to the power of bits - 127, where 255 is NaN.
OUTRIDER_HOST_DEVICE inline float FromE8m0(uint8_t bits) {
  if (bits == 0) return 0x1p-127F;
  return bits == 255 ? NAN : std::bit_cast<float>(uint32_t{bits} << 23);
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
