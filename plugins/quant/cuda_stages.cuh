// The ring of stages through which a block of a product gets its weights and its input.
#pragma once

#include "cuda_plan.h"
#include "kernel_parts/bulk_copy.cuh"
#include "kernel_parts/launch.cuh"

namespace outrider::quant {

struct ProductArgs {
  // Only if `bulk`. A box is a stage, or one panel of it if the input has too few rows for that:
  // the copy engine is slow to make up rows.
  CUtensorMap in_boxes;
  // Whether Hopper's copy engine fetches.
  bool bulk;
  CudaWeights weights;
  Matrix in;
  Matrix out;
  ProductPlan plan;
};

struct ProductBarriers {
  SharedBarrier has_weights[kMostStages];
  SharedBarrier has_input[kMostStages];
  SharedBarrier drained[kMostStages];
};

// A place in the ring.
struct Cursor {
  // By no more than there are stages, unless that leads past the last step.
  __device__ void Advance(const ProductPlan& plan, int count = 1) {
    step += count;
    stage += count;
    if (stage < plan.stages) return;
    stage -= plan.stages;
    ++lap;
  }

  int step = 0;
  int stage = 0;
  int lap = 0;
};

template <Coding kCoding, int kTiles, int kUnits>
class Stages {
 public:
  static constexpr int kRows = kTiles * kTileRows;
  static constexpr int kInputs = kUnits * kUnitInputs;

  // Every thread of the block must make one.
  __device__ Stages(const ProductArgs& args, ProductBarriers& barriers, std::byte* memory)
      : first_row(blockIdx.x * kRows),
        rows(min(kRows, args.in.rows - first_row)),
        first_strip(blockIdx.y * args.plan.strips),
        strips(min(args.plan.strips, args.weights.layout.Strips() - first_strip)),
        steps(args.weights.layout.Units() / kUnits),
        args_(args),
        barriers_(barriers),
        memory_(memory),
        scale_bytes_(args.weights.layout.UnitScaleBytes()),
        lane_(threadIdx.x % kWarpSize) {
    if (threadIdx.x < args.plan.stages) {
      barriers.has_weights[threadIdx.x].Init(args.bulk ? 1 : kWarpSize);
      barriers.has_input[threadIdx.x].Init(args.bulk ? 1 : kWarpSize);
      barriers.drained[threadIdx.x].Init(strips);
    }
    __syncthreads();
  }

  // For one warp each.
  __device__ void FetchWeights() const {
#if __CUDA_ARCH__ >= 900
    if (args_.bulk) {
      if (!IsElected()) return;
      // Blocks of other rows read the same weights.
      const uint64_t eviction = gridDim.x == 1 ? EarlyEviction() : NormalEviction();
      return FetchUnits<true>(
          [&](std::byte* to, const std::byte* from, int bytes, SharedBarrier& filled) {
            CopyBulk(to, from, bytes, filled, eviction);
          });
    }
#endif
    FetchUnits<false>(
        [&](std::byte* to, const std::byte* from, int bytes, SharedBarrier& /*filled*/) {
#pragma unroll 4
          for (int byte = lane_ * 16; byte < bytes; byte += kWarpSize * 16)
            CopyAsync(to + byte, from + byte, true);
        });
  }

  // Inputs that are padding read as zeros. Rows that the input lacks may hold anything.
  __device__ void FetchInput() const {
#if __CUDA_ARCH__ >= 900
    if (args_.bulk) {
      if (!IsElected()) return;
      PrefetchDescription(args_.in_boxes);
      AwaitEarlierKernels();
      const bool whole = args_.in.rows >= kRows;
      return Fetch<true>(barriers_.has_input, whole ? kInputBytes : rows * kInputs * 2,
                         [&](const Cursor& at, SharedBarrier& filled) {
#pragma unroll
                           for (int input = 0; input < kInputs; input += kPanelColumns) {
                             CopyBox(Memory(at) + InputAt(0, input), args_.in_boxes, first_row,
                                     (at.step * kInputs + input) / kPanelColumns, filled,
                                     NormalEviction());
                             if (whole) break;
                           }
                         });
    }
#endif
    AwaitEarlierKernels();
    Fetch<false>(
        barriers_.has_input, kInputBytes, [&](const Cursor& at, SharedBarrier& /*filled*/) {
#pragma unroll 2
          for (int piece = lane_; piece < rows * kInputs / 8; piece += kWarpSize) {
            const int row = piece / (kInputs / 8);
            const int input = piece % (kInputs / 8) * 8;
            const int column = at.step * kInputs + input;
            const bool exists = column < args_.in.columns;
            CopyAsync(Memory(at) + InputAt(row, input),
                      args_.in.template Row<uint16_t>(first_row + row) + (exists ? column : 0),
                      exists);
          }
        });
  }

  // A warp waits for a stage, and releases it once it has read its strip's part. Weights may come
  // while earlier kernels still run; the input shows that those have ended.
  __device__ const std::byte* AwaitWeights(const Cursor& at) const {
    barriers_.has_weights[at.stage].AwaitPhase(at.lap);
    return Memory(at);
  }
  __device__ void AwaitInput(const Cursor& at) const {
    barriers_.has_input[at.stage].AwaitPhase(at.lap);
  }
  __device__ void Release(const Cursor& at) const {
#if __CUDA_ARCH__ >= 900
    FenceBeforeCopies();
#endif
    __syncwarp();
    if (lane_ == 0) barriers_.drained[at.stage].Arrive();
  }

  // Offsets in a stage.
  __device__ static int InputAt(int row, int input) {
    return (input / kPanelColumns * kRows + row) * 2 * kPanelColumns +
           (input % kPanelColumns / 8 ^ row % 8) * 16;
  }
  __device__ int CodesAt(int unit, int strip) const {
    return kInputBytes + (unit * args_.plan.strips + strip) * kCodeBytes;
  }
  __device__ int ScalesAt(int unit, int strip) const {
    return CodesAt(kUnits, 0) + (unit * args_.plan.strips + strip) * scale_bytes_;
  }

  // The block's part of the product.
  const int first_row;
  const int rows;
  const int first_strip;
  const int strips;
  const int steps;

 private:
  static constexpr int kCodeBytes = UnitCodeBytes(kCoding);
  static constexpr int kInputBytes = kUnits * UnitInputBytes(kTiles);

  __device__ std::byte* Memory(const Cursor& at) const {
    const int offset = at.stage * args_.plan.stage_bytes;
    return memory_ + offset;
  }

  // One thread sets the pace here, so it only steps pointers.
  template <bool kBulk, typename Copy>
  __device__ void FetchUnits(const Copy& copy) const {
    const CudaLayout& layout = args_.weights.layout;
    const std::byte* codes = args_.weights.Chunk(first_strip, 0);
    const std::byte* scales = args_.weights.Span(first_strip, 0);
    const int code_step = layout.Strips() * kCodeBytes;
    const int scale_step = layout.Strips() * scale_bytes_;
    const int within_span = (1 << layout.span_shift) - 1;
    Fetch<kBulk>(barriers_.has_weights, kUnits * strips * (kCodeBytes + scale_bytes_),
                 [&](const Cursor& at, SharedBarrier& filled) {
#pragma unroll
                   for (int unit = 0; unit < kUnits; ++unit) {
                     copy(Memory(at) + CodesAt(unit, 0), codes, strips * kCodeBytes, filled);
                     copy(Memory(at) + ScalesAt(unit, 0), scales, strips * scale_bytes_, filled);
                     codes += code_step;
                     if ((((at.step * kUnits + unit + 1) * kUnitInputs) & within_span) == 0)
                       scales += scale_step;
                   }
                 });
  }

  // Calls `copy`, which starts copies of `bytes`, for each step once its stage is free.
  template <bool kBulk, typename Copy>
  __device__ void Fetch(SharedBarrier* barriers, [[maybe_unused]] int bytes,
                        const Copy& copy) const {
#pragma unroll 1
    for (Cursor at; at.step < steps; at.Advance(args_.plan)) {
      SharedBarrier& filled = barriers[at.stage];
      if (at.lap > 0) barriers_.drained[at.stage].AwaitPhase(at.lap - 1);
      if constexpr (kBulk) filled.ArriveExpecting(bytes);
      copy(at, filled);
      if constexpr (!kBulk) filled.ArriveAfterCopies();
    }
    CommitCopies();
    AwaitCopies<0>();
  }

  const ProductArgs& args_;
  ProductBarriers& barriers_;
  std::byte* memory_;
  int scale_bytes_;
  int lane_;
};

}  // namespace outrider::quant
