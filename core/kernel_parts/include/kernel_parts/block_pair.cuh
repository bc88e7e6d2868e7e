// Hopper's clusters, of two blocks that reach each other's shared memory.
#pragma once

#include "kernel_parts/bulk_copy.cuh"

namespace outrider {

inline constexpr int kPairBlocks = 2;
inline constexpr int kPairMask = (1 << kPairBlocks) - 1;

// A barrier for every thread of both blocks. It orders SharedBarrier::Init, and no other memory.
__device__ inline void SyncPair() {
  __syncwarp();
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// The same, which also orders their shared memory.
__device__ inline void SyncPairAndMemory() {
  __syncwarp();
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// What has the place of `shared` in the pair's first block.
template <typename T>
__device__ T* InFirstBlock(T* shared) {
  asm("mapa.u64 %0, %0, 0;" : "+l"(shared));
  return shared;
}

// Arrives at the barrier that has the place of `barrier` in the pair's `block`.
__device__ inline void ArriveIn(int block, const SharedBarrier& barrier) {
  asm volatile(
      "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
      " mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(barrier.Address()),
      "r"(block)
      : "memory");
}

// As CopyBox, but into both blocks with one read. It ends on the `barrier` of each.
__device__ inline void CopyBoxToPair(void* to, const CUtensorMap& tensor, int y, int z,
                                     SharedBarrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(SharedAddress(to)),
      "l"(&tensor), "r"(0), "r"(y), "r"(z), "r"(barrier.Address()), "h"(uint16_t{kPairMask})
      : "memory");
}

}  // namespace outrider
