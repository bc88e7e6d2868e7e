// Vector helpers for the kernels. Highway compiles this once for each instruction set, so it has
// Highway's toggling guard in place of #pragma once.
#if defined(OUTRIDER_CPU_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OUTRIDER_CPU_SIMD_INL_H
#undef OUTRIDER_CPU_SIMD_INL_H
#else
#define OUTRIDER_CPU_SIMD_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cstddef>

// Unrolls a loop over a register tile, so that the tile's array stays in registers.
#define OUTRIDER_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace outrider::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;

inline constexpr FloatTag kFloats;
inline constexpr size_t kLanes = hn::MaxLanes(kFloats);
inline constexpr bool kHas32Registers = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64;

HWY_INLINE Floats Splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE float SumOf(Floats values) { return hn::GetLane(hn::SumOfLanes(kFloats, values)); }

// Reads at most `count` floats, and gives the other lanes `fill`.
HWY_INLINE Floats LoadUpTo(const float* from, size_t count, float fill = 0) {
  if (HWY_LIKELY(count >= kLanes)) return hn::LoadU(kFloats, from);
  HWY_ALIGN float lanes[kLanes];
  hn::Store(Splat(fill), kFloats, lanes);
  std::copy_n(from, count, lanes);
  return hn::Load(kFloats, lanes);
}

// Writes at most `count` floats.
HWY_INLINE void StoreUpTo(Floats values, float* to, size_t count) {
  if (HWY_LIKELY(count >= kLanes)) return hn::StoreU(values, kFloats, to);
  HWY_ALIGN float lanes[kLanes];
  hn::Store(values, kFloats, lanes);
  std::copy_n(lanes, count, to);
}

}  // namespace outrider::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
