// What a GEMM's block reads while earlier kernels still make its input. Those are small, and each
// of their loads would queue behind a burst of reads. So until `first_stage` is filled, reads are
// paced to under the memory's rate.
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

  __device__ void Skip(int cycles) { due_ += cycles; }

 private:
  __device__ static unsigned Now() { return static_cast<unsigned>(clock()); }

  const SharedBarrier& first_stage_;
  unsigned due_ = Now();
};

// For one thread, whose block cannot release a stage meanwhile. It begins once the ring is full.
__device__ inline void PrefetchNextWeights(const GemmPlan& plan, const SharedBarrier& first_stage) {
  const EarlyReads& early = plan.early;
  ReadPacer pacer(first_stage);
  pacer.Skip(min(plan.stages, plan.steps * plan.splits) * early.stage_cycles);
#pragma unroll 1
  for (int piece = blockIdx.x; piece < early.next_pieces && pacer.AwaitTurn(early.piece_cycles);
       piece += gridDim.x) {
    const int offset = piece * EarlyReads::kPieceBytes;
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(early.next_weights + offset),
                 "n"(EarlyReads::kPieceBytes));
  }
}

}  // namespace outrider
