// The ring of stages in shared memory through which warps that fetch feed those that compute.
#pragma once

#include "kernel_parts/block_pair.cuh"
#include "kernel_parts/launch.cuh"

namespace outrider {

// A place in a ring.
struct Turn {
  // `count` is at most `stages`.
  __device__ void Advance(int stages, int count = 1) {
    stage += count;
    if (stage < stages) return;
    stage -= stages;
    ++lap;
  }

  int stage = 0;
  int lap = 0;
};

template <int kMostStages>
class StageBarriers {
 public:
  // For the whole block. The counts are of the arrivals at Filled, and of the warps that Release.
  __device__ void Init(int fillers, int readers) {
    if (threadIdx.x < kMostStages) {
      filled_[threadIdx.x].Init(fillers);
      drained_[threadIdx.x].Init(readers);
    }
    __syncthreads();
  }

  __device__ void AwaitRoom(const Turn& turn) {
    if (turn.lap > 0) drained_[turn.stage].AwaitPhase(turn.lap - 1);
  }
  __device__ SharedBarrier& Filled(const Turn& turn) { return filled_[turn.stage]; }

  __device__ void AwaitFilled(const Turn& turn) { filled_[turn.stage].AwaitPhase(turn.lap); }
  // For a whole warp, once it has used all that it read.
  __device__ void Release(int stage) {
    if (threadIdx.x % kWarpSize == 0) drained_[stage].Arrive();
  }
  // The same, where either block of a pair may fill the stage of both.
  __device__ void ReleaseInPair(int stage) {
    if (const int lane = threadIdx.x % kWarpSize; lane < kPairBlocks)
      ArriveIn(lane, drained_[stage]);
  }
  // Either of those, by the lanes that are told to. A branch would hold up the next product.
  __device__ void ReleaseIf(int stage, bool in_own_block, bool in_lanes_block) {
    asm volatile(
        "{ .reg .pred own, pair; .reg .b32 there; setp.ne.u32 own, %1, 0; setp.ne.u32 pair, %2, 0;"
        " mapa.shared::cluster.u32 there, %0, %3; @own mbarrier.arrive.shared::cta.b64 _, [%0];"
        " @pair mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(
            drained_[0].Address() + stage * int{sizeof(SharedBarrier)}),
        "r"(uint32_t{in_own_block}), "r"(uint32_t{in_lanes_block}), "r"(threadIdx.x % kPairBlocks)
        : "memory");
  }

 private:
  SharedBarrier filled_[kMostStages];
  SharedBarrier drained_[kMostStages];
};

}  // namespace outrider
