// The types that attention's kernels are instantiated for, and how FP8 keys and values are stored.
#pragma once

#include <cuda_fp8.h>

#include <type_traits>

#include "kernel_parts/float_formats.h"
#include "kernel_parts/launch.cuh"
#include "kernel_parts/tensor_core.cuh"
#include "runtime/cuda/kernels/attention.h"

namespace outrider {

template <typename T, bool kFp8, int kWidth>
struct HeadType {
  using Activation = T;
  using Stored = std::conditional_t<kFp8, uint8_t, T>;
  // What the tensor cores multiply. FP8 becomes float16 in one instruction, and exactly.
  using Operand = std::conditional_t<kFp8, __half, T>;
  static constexpr bool kIsFp8 = kFp8;
  static constexpr int kDim = kWidth;
  static constexpr int kKeyTile = KeyTile(kWidth);

  static constexpr KeySegments Segments() { return {kWidth}; }
};

// Calls `action` with a HeadType.
template <typename Action>
void WithHeadType(DType type, const KvLayer& kv, const Action& action) {
  WithElementType(type, [&]<typename T>(T) {
    const auto with_storage = [&]<int kDim>() {
      if (kv.is_fp8) return action(HeadType<T, true, kDim>{});
      action(HeadType<T, false, kDim>{});
    };
    if (kv.head_dim == 64) with_storage.template operator()<64>();
    if (kv.head_dim == 128) with_storage.template operator()<128>();
    if (kv.head_dim == 256) with_storage.template operator()<256>();
    if (kv.head_dim == 512) with_storage.template operator()<512>();
  });
}

// In FP8, each 16 elements of a key or a value are in the order that ldmatrix, which knows only
// pairs of bytes, deals out as operands. These give an element's place.
__device__ inline int Fp8KeyPlace(int element) {
  return (element & ~14) | (element & 6) << 1 | (element & 8) >> 2;
}
__device__ inline int Fp8ValuePlace(int element) {
  return (element & ~15) | (element & 7) << 1 | (element & 8) >> 3;
}

// Two pairs of float16: from four bytes of a key, or as below, from four of values.
__device__ inline uint2 WidenKeys(uint32_t codes) {
#if __CUDA_ARCH__ >= 890
  uint2 wide;
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2;"
      " cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high; }"
      : "=r"(wide.x), "=r"(wide.y)
      : "r"(codes));
  return wide;
#else
  const auto widen = [](uint32_t two) {
    const __half2_raw pair = __nv_cvt_fp8x2_to_halfraw2(static_cast<uint16_t>(two), __NV_E4M3);
    return pair.x | uint32_t{pair.y} << 16;
  };
  return {widen(codes), widen(codes >> 16)};
#endif
}
__device__ inline uint2 WidenValues(uint32_t codes) {
  return WidenKeys(__byte_perm(codes, 0, 0x3120));
}

}  // namespace outrider
