// The sm_80 instructions that attention and products are built from.
//
// In a 16 x 8 accumulator, lane l holds columns 2 * (l % 4) and the next, of row l / 4 in elements
// 0 and 1, and of row l / 4 + 8 in elements 2 and 3.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace outrider {

// sums (16 x 8) += a (16 x 16) times b (16 x 8).
template <typename T>
__device__ inline void Mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define OUTRIDER_MMA(type)                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, __half>) {  // NOLINT(bugprone-branch-clone): the asm differs.
    OUTRIDER_MMA("f16");
  } else {
    OUTRIDER_MMA("bf16");
  }
#undef OUTRIDER_MMA
}

// sums (16 x 8) += a (16 x 8) times b (8 x 8), of which only TF32's bits count. Lane l has columns
// l % 4 of a in x and y, and the one 4 further on in z and w; and those rows of b's column l / 4.
__device__ inline void MmaTf32(float (&sums)[4], const float4& a, float b0, float b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(__float_as_uint(a.x)), "r"(__float_as_uint(a.y)), "r"(__float_as_uint(a.z)),
        "r"(__float_as_uint(a.w)), "r"(__float_as_uint(b0)), "r"(__float_as_uint(b1)));
}

// By Veltkamp's split, which is quicker than the conversion. From 2^115 on, it overflows.
__device__ inline float RoundToTf32(float value) {
  constexpr float kDropped = 1 << 13;
  return fmaf(value, -kDropped, fmaf(value, kDropped, value));
}

template <typename T>
__device__ inline uint32_t PackPair(float low, float high) {
  uint32_t bits;
  if constexpr (std::is_same_v<T, __half>) {  // NOLINT(bugprone-branch-clone): the asm differs.
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  }
  return bits;
}

__device__ inline uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Loads four 8 x 8 matrices. Lanes 8i to 8i + 7 give the addresses of the rows of matrix i.
__device__ inline void LoadMatrices(uint32_t (&out)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(SharedAddress(row)));
}

__device__ inline void LoadMatricesTransposed(uint32_t (&out)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(SharedAddress(row)));
}

// A cache policy for what is read once, so that it does not push the rest out of L2.
__device__ inline uint64_t EarlyEviction() {
  uint64_t policy = 0;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

__device__ inline uint64_t NormalEviction() {
  uint64_t policy = 0;
  asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

__device__ inline void PrefetchToL2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// The same for a multiple of 16 bytes. It does nothing before Hopper.
__device__ inline void PrefetchToL2([[maybe_unused]] const void* address,
                                    [[maybe_unused]] int bytes,
                                    [[maybe_unused]] uint64_t eviction) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(address),
               "r"(bytes), "l"(eviction));
#endif
}

// Starts a copy of 16 bytes to shared memory. Unless `exists`, it writes zeros and reads nothing.
__device__ inline void CopyAsync(void* to, const void* from, bool exists, uint64_t eviction) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;"
               :
               : "r"(SharedAddress(to)), "l"(from), "r"(exists ? 16 : 0), "l"(eviction)
               : "memory");
}

// The same with no cache policy. Prefer it where none is needed: given one, ptxas 13.0 makes an
// illegal instruction of a copy whose destination it splits into a uniform and a lane's own part.
__device__ inline void CopyAsync(void* to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
               :
               : "r"(SharedAddress(to)), "l"(from), "r"(exists ? 16 : 0)
               : "memory");
}

// Closes a group of the copies started since the last, even if there were none.
__device__ inline void CommitCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for the thread's own groups, except the latest kPending.
template <int kPending>
__device__ inline void AwaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

__device__ inline float Exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

}  // namespace outrider
