// Looks for NaN and infinity in host memory, on the calling thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernel_parts/float_formats.h"

namespace outrider::cpu {

// Among `count` elements of a float `type`, which is as wide as Bits.
template <typename Bits>
bool HasNonFinite(const void* elements, size_t count, DType type) {
  // The compiler vectorizes a loop of fixed length.
  constexpr size_t kBlock = 256;
  const auto exponent = static_cast<Bits>(ExponentBits(type));
  const auto mask_of = [&](size_t i) {
    Bits bits = 0;
    std::memcpy(&bits, static_cast<const std::byte*>(elements) + i * sizeof(Bits), sizeof(Bits));
    return static_cast<Bits>((bits & exponent) == exponent ? -1 : 0);
  };
  Bits found = 0;
  size_t done = 0;
  for (; done + kBlock <= count; done += kBlock) {
    for (size_t i = 0; i < kBlock; ++i) found |= mask_of(done + i);
  }
  for (; done < count; ++done) found |= mask_of(done);
  return found != 0;
}

// Returns whether there was any.
template <typename Bits>
bool ZeroNonFinite(void* elements, size_t count, DType type) {
  if (!HasNonFinite<Bits>(elements, count, type)) return false;
  for (size_t i = 0; i < count; ++i) {
    std::byte* element = static_cast<std::byte*>(elements) + i * sizeof(Bits);
    if (HasNonFinite<Bits>(element, 1, type)) std::memset(element, 0, sizeof(Bits));
  }
  return true;
}

}  // namespace outrider::cpu
