// Hopper's products by four warps at once (wgmma). They exist only in code for sm_90a.
//
// Warp w of a group holds rows 16w to 16w + 15 of the sums. Each four of a lane's elements are for
// 8 columns, laid out as in tensor_core.cuh. In 16 bits, a sum has the same bits as from Mma.
#pragma once

#include <boost/preprocessor/arithmetic/add.hpp>
#include <boost/preprocessor/repetition/enum.hpp>
#include <boost/preprocessor/repetition/repeat.hpp>
#include <boost/preprocessor/stringize.hpp>
#include <cstdint>

#include "kernel_parts/launch.cuh"
#include "kernel_parts/tensor_core.cuh"

// Guards the body of a kernel that uses them. The host's pass is let in, for linters.
#if !defined(__CUDA_ARCH__) || defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define OUTRIDER_HAS_WARPGROUPS
#endif

namespace outrider {

inline constexpr int kGroupWarps = 4;
inline constexpr int kGroupThreads = kGroupWarps * kWarpSize;
inline constexpr int kGroupRows = 64;
// Of an operand's line in shared memory, and of the part of it that one instruction takes.
inline constexpr int kLineBytes = 128;
inline constexpr int kDepthBytes = 32;

// kColumns is 8, 16, 32, 64, 128 or 256.
template <int kColumns>
using GroupSums = float[kColumns / 8][4];

// Where in such lines the `piece`th 16 bytes of one lie, as CopyBox swizzles them.
__host__ __device__ constexpr int SwizzledAt(int line, int piece) {
  return line * kLineBytes + (piece ^ line % 8) * 16;
}

// An operand in swizzled lines.
class GroupOperand {
 public:
  // `lines` is aligned to 1,024 bytes. A transposed operand that is wider than a line goes on
  // `panel_bytes` later.
  __device__ static GroupOperand At(const void* lines, unsigned panel_bytes = 0) {
    return GroupOperand((SharedAddress(lines) & 0x3FFFF) / kUnitBytes | panel_bytes / kUnitBytes
                                                                            << 16);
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

// Names the element type E4M3.
struct Fp8 {
  uint8_t bits;
};

// The sums are the instruction's first `count` operands.
#define OUTRIDER_SUM(z, n, unused) "+f"(sums[(n) / 4][(n) % 4])
#define OUTRIDER_SUM_NAME(z, n, unused) BOOST_PP_IF(n, ", %", "%") #n
#define OUTRIDER_NAME(count, n) " %" BOOST_PP_STRINGIZE(BOOST_PP_ADD(count, n))
#define OUTRIDER_WGMMA(columns, count, types, operands, ...) \
  asm volatile("{ .reg .pred p; setp.ne.b32 p," OUTRIDER_NAME(count, 0) ", 0;"               \
               " wgmma.mma_async.sync.aligned.m64n" #columns types                           \
               " {" BOOST_PP_REPEAT(count, OUTRIDER_SUM_NAME, ~) "}," operands "; }"         \
               : BOOST_PP_ENUM(count, OUTRIDER_SUM, ~)                                       \
               : "r"(static_cast<int>(adds)), "l"(b.Bits()), __VA_ARGS__                     \
               : "memory")
#define OUTRIDER_WGMMA_16(columns, count, operands, ...)                        \
  if constexpr (std::is_same_v<T, __half>) {                                    \
    OUTRIDER_WGMMA(columns, count, "k16.f32.f16.f16", operands, __VA_ARGS__);   \
  } else {                                                                      \
    OUTRIDER_WGMMA(columns, count, "k16.f32.bf16.bf16", operands, __VA_ARGS__); \
  }
#define OUTRIDER_SHARED_A(count) OUTRIDER_NAME(count, 2) "," OUTRIDER_NAME(count, 1) ", p, 1, 1"
// clang-format off
#define OUTRIDER_REGISTER_A(count)                                                          \
  " {" OUTRIDER_NAME(count, 2) "," OUTRIDER_NAME(count, 3) "," OUTRIDER_NAME(count, 4) ","  \
  OUTRIDER_NAME(count, 5) "}," OUTRIDER_NAME(count, 1) ", p, 1, 1"
// clang-format on

// GroupMma starts sums = a times the transpose of b, plus sums if it `adds`. Each has kDepthBytes
// of a line. `a` may be in registers as for Mma, and then a 16-bit b may instead be kTransposed,
// with a line for each of 16 steps.
#define OUTRIDER_GROUP_MMA(columns, count)                                                       \
  template <typename T>                                                                          \
  __device__ void GroupMma(GroupSums<columns>& sums, GroupOperand a, GroupOperand b,             \
                           bool adds = true) {                                                   \
    if constexpr (std::is_same_v<T, Fp8>) {                                                      \
      OUTRIDER_WGMMA(columns, count, "k32.f32.e4m3.e4m3", OUTRIDER_SHARED_A(count),              \
                     "l"(a.Bits()));                                                             \
    } else {                                                                                     \
      OUTRIDER_WGMMA_16(columns, count, OUTRIDER_SHARED_A(count) ", 0, 0", "l"(a.Bits()))        \
    }                                                                                            \
  }                                                                                              \
  template <typename T, int kTransposed = 0>                                                     \
  __device__ void GroupMma(GroupSums<columns>& sums, const uint32_t(&a)[4], GroupOperand b,      \
                           bool adds = true) {                                                   \
    if constexpr (std::is_same_v<T, Fp8>) {                                                      \
      OUTRIDER_WGMMA(columns, count, "k32.f32.e4m3.e4m3", OUTRIDER_REGISTER_A(count), "r"(a[0]), \
                     "r"(a[1]), "r"(a[2]), "r"(a[3]));                                           \
    } else {                                                                                     \
      OUTRIDER_WGMMA_16(columns, count, OUTRIDER_REGISTER_A(count) "," OUTRIDER_NAME(count, 6),  \
                        "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "n"(kTransposed))            \
    }                                                                                            \
  }

// NOLINTBEGIN(bugprone-branch-clone): the asm differs.
OUTRIDER_GROUP_MMA(8, 4)
OUTRIDER_GROUP_MMA(16, 8)
OUTRIDER_GROUP_MMA(32, 16)
OUTRIDER_GROUP_MMA(64, 32)
OUTRIDER_GROUP_MMA(128, 64)
OUTRIDER_GROUP_MMA(256, 128)
// NOLINTEND(bugprone-branch-clone)

#undef OUTRIDER_GROUP_MMA
#undef OUTRIDER_REGISTER_A
#undef OUTRIDER_SHARED_A
#undef OUTRIDER_WGMMA_16
#undef OUTRIDER_WGMMA
#undef OUTRIDER_NAME
#undef OUTRIDER_SUM_NAME
#undef OUTRIDER_SUM

// Keeps the compiler from moving work on these registers across a wait or a start.
template <int kCount>
__device__ void Pin(float (&values)[kCount][4]) {
#pragma unroll
  for (int i = 0; i < 4 * kCount; ++i) asm volatile("" : "+f"(values[i / 4][i % 4])::"memory");
}

template <int kCount>
__device__ void Pin(uint32_t (&values)[kCount][4]) {
#pragma unroll
  for (int i = 0; i < 4 * kCount; ++i) asm volatile("" : "+r"(values[i / 4][i % 4])::"memory");
}

// A batch of products lies between these two.
__device__ inline void BeginGroupMmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void EndGroupMmas() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all batches but the latest kPending. Their operands may then be overwritten, and their
// sums read once they are pinned.
template <int kPending = 0>
__device__ void AwaitGroupMmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// For whole groups of a block that starts with 168 registers a thread: one gives, and two take.
__device__ inline void GiveRegisters() { asm volatile("setmaxnreg.dec.sync.aligned.u32 40;"); }
__device__ inline void TakeRegisters() { asm volatile("setmaxnreg.inc.sync.aligned.u32 232;"); }

// The thread's group. The shuffle shows the compiler that a warp agrees, which keeps operands in
// its uniform registers.
__device__ inline int GroupIndex() {
  return __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x) / kGroupThreads, 0);
}

}  // namespace outrider
