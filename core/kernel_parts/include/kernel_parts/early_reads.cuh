// What a GEMM's block reads while earlier kernels still make its input. Those are small, and each
// of their loads would queue behind a burst of reads. So until `first_stage` is filled, reads are
// paced as the plan says.
#pragma once

#include "kernel_parts/gemm_plan.h"
#include "kernel_parts/stage_ring.cuh"

namespace outrider {

// For one thread, in the first lap of the ring.
class ReadPacer {
 public:
  __device__ explicit ReadPacer(const SharedBarrier& first_stage) : first_stage_(first_stage) {}

  // Waits for the turn of a read that takes `cycles`. Returns false, at once, when pacing is over.
  __device__ bool AwaitTurn(int cycles) {
    while (!first_stage_.IsFirstPhaseOver()) {
      if (static_cast<int>(Now() - due_) < 0) continue;
      due_ += cycles;
      return true;
    }
    return false;
  }

 private:
  __device__ static unsigned Now() { return static_cast<unsigned>(clock()); }

  const SharedBarrier& first_stage_;
  unsigned due_ = Now();
};

// Once the ring is full, or has all of the block's weights.
__device__ inline void PrefetchNextWeights(const EarlyReads& early, ReadPacer& pacer) {
#pragma unroll 1
  for (int piece = blockIdx.x; piece < early.next_pieces && pacer.AwaitTurn(early.piece_cycles);
       piece += gridDim.x) {
    const int offset = piece * EarlyReads::kPieceBytes;
    PrefetchToL2(early.next_weights + offset, EarlyReads::kPieceBytes, NormalEviction());
  }
}

}  // namespace outrider
