#pragma once

#include <cstdint>

#include "kernel_parts/tensor_core.cuh"

namespace outrider {

// A barrier in shared memory, between the warps that fetch and those that compute.
class alignas(8) SharedBarrier {
 public:
  // Follow it with __syncthreads.
  __device__ void Init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(Address()), "r"(arrivals));
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
  }
  __device__ void Arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(Address()) : "memory");
  }
  // Arrives once the thread's earlier CopyAsync calls have ended.
  __device__ void ArriveAfterCopies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(Address()) : "memory");
  }
  // On Hopper. The phase then also waits for bulk copies of this many bytes.
  __device__ void ArriveExpecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(Address()),
                 "r"(bytes)
                 : "memory");
  }
  // Phases count from 0.
  __device__ void AwaitPhase(int phase) {
    while (!HasEnded(phase)) {
    }
  }
  // Does not wait. The second must not have ended.
  __device__ bool IsFirstPhaseOver() const {
    uint32_t ended = 0;
    asm volatile(
        "{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], 0;"
        " selp.u32 %0, 1, 0, p; }"
        : "=r"(ended)
        : "r"(Address())
        : "memory");
    return ended != 0;
  }
  __device__ uint32_t Address() const { return SharedAddress(&state_); }

 private:
  __device__ bool HasEnded(int phase) {
    uint32_t ended = 0;
#if __CUDA_ARCH__ >= 900
#define OUTRIDER_WAIT "try_wait"
#else
#define OUTRIDER_WAIT "test_wait"
#endif
    asm volatile("{ .reg .pred p; mbarrier." OUTRIDER_WAIT
                 ".parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(ended)
                 : "r"(Address()), "r"(phase % 2)
                 : "memory");
#undef OUTRIDER_WAIT
    return ended != 0;
  }

  uint64_t state_;
};

}  // namespace outrider
