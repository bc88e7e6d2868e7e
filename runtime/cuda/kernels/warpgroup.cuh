// Hopper's products by four warps at once, which read both operands from shared memory. They exist
// only in code for sm_90a.
//
// Warp w of a group holds rows 16w to 16w + 15 of the sums. Each four of a lane's elements are for
// 8 columns, laid out as in tensor_core.cuh.
#pragma once

#include <cstdint>

#include "kernel_parts/launch.cuh"
#include "kernel_parts/tensor_core.cuh"

namespace outrider {

inline constexpr int kGroupWarps = 4;
inline constexpr int kGroupThreads = kGroupWarps * kWarpSize;
inline constexpr int kGroupRows = 64;
inline constexpr int kGroupColumns = 32;
inline constexpr int kGroupDepth = 16;

using GroupSums = float[kGroupRows * kGroupColumns / kGroupThreads];

// An operand in the swizzled lines of 128 bytes that CopyBox writes.
class GroupOperand {
 public:
  // `lines` is aligned to 1,024 bytes.
  __device__ static GroupOperand At(const void* lines) {
    return GroupOperand((SharedAddress(lines) & 0x3FFFF) / kUnitBytes);
  }
  __device__ GroupOperand After(unsigned bytes) const {
    return GroupOperand(start_ + bytes / kUnitBytes);
  }
  __device__ uint64_t Bits() const {
    constexpr uint64_t kSwizzled = uint64_t{1} << 62;
    constexpr uint64_t kEightLinesApart = uint64_t{1024 / kUnitBytes} << 32;
    return kSwizzled | kEightLinesApart | start_;
  }

 private:
  static constexpr unsigned kUnitBytes = 16;

  __device__ explicit GroupOperand(uint32_t start) : start_(start) {}

  uint32_t start_;
};

__device__ inline void BeginGroupMmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// Starts sums (64 x 32) += a (64 x 16) times the transpose of b (32 x 16).
template <typename T>
__device__ inline void GroupMma(GroupSums& sums, GroupOperand a, GroupOperand b) {
#define OUTRIDER_FOUR(i) \
  "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define OUTRIDER_MMA(type)                                                                \
  asm volatile("wgmma.mma_async.sync.aligned.m64n32k16.f32." type "." type                \
               " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}," \
               " %16, %17, 1, 1, 1, 0, 0;"                                                \
               : OUTRIDER_FOUR(0), OUTRIDER_FOUR(4), OUTRIDER_FOUR(8), OUTRIDER_FOUR(12)  \
               : "l"(a.Bits()), "l"(b.Bits())                                             \
               : "memory")
  if constexpr (std::is_same_v<T, __half>) {  // NOLINT(bugprone-branch-clone): the asm differs.
    OUTRIDER_MMA("f16");
  } else {
    OUTRIDER_MMA("bf16");
  }
#undef OUTRIDER_MMA
#undef OUTRIDER_FOUR
}

// After it, the sums may be read and the operands overwritten.
__device__ inline void AwaitGroupMmas(GroupSums& sums) {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  // Keeps the compiler from reading a sum before the wait.
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

}  // namespace outrider
