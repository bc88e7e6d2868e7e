// Hopper's tensor copy engine, and the barriers in shared memory that it reports to.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "runtime/cuda/kernels/tensor_core.cuh"

namespace outrider {

class alignas(8) SharedBarrier {
 public:
  // Follow it with __syncthreads.
  __device__ void Init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(Address()), "r"(arrivals));
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __device__ void Arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(Address()) : "memory");
  }
  // The phase then also waits for copies of this many bytes.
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
  __device__ uint32_t Address() const { return SharedAddress(&state_); }

 private:
  __device__ bool HasEnded(int phase) {
    uint32_t ended = 0;
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, "
        "p; }"
        : "=r"(ended)
        : "r"(Address()), "r"(phase % 2)
        : "memory");
    return ended != 0;
  }

  uint64_t state_;
};

// Ordinary reads of shared memory are not otherwise ordered before a copy that overwrites it.
__device__ inline void FenceBeforeCopies() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Starts the copy of the box at (0, y, z) of a three-dimensional tensor.
__device__ inline void CopyBox(void* to, const CUtensorMap& tensor, int y, int z,
                               SharedBarrier& barrier, uint64_t eviction) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(SharedAddress(to)),
      "l"(&tensor), "r"(0), "r"(y), "r"(z), "r"(barrier.Address()), "l"(eviction)
      : "memory");
}

}  // namespace outrider
