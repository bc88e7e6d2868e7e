// The ring of stages through which a block of the portable product gets its weights and its input.
#pragma once

#include "cuda_plan.h"
#include "kernel_parts/launch.cuh"
#include "kernel_parts/shared_barrier.cuh"
#include "outrider/matrix.h"

namespace outrider::quant {

// The input lies in swizzled lines of this many columns.
inline constexpr int kLineInputs = 64;

struct ProductArgs {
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
      barriers.has_weights[threadIdx.x].Init(kWarpSize);
      barriers.has_input[threadIdx.x].Init(kWarpSize);
      barriers.drained[threadIdx.x].Init(strips);
    }
    __syncthreads();
  }

  // For one warp each.
  __device__ void FetchWeights() const {
    const CudaLayout& layout = args_.weights.layout;
    const std::byte* codes = args_.weights.Chunk(first_strip, 0);
    const std::byte* scales = args_.weights.Span(first_strip, 0);
    const int code_step = layout.Strips() * kCodeBytes;
    const int scale_step = layout.Strips() * scale_bytes_;
    const int within_span = (1 << layout.span_shift) - 1;
    Fetch(barriers_.has_weights, [&](const Cursor& at) {
#pragma unroll
      for (int unit = 0; unit < kUnits; ++unit) {
        Copy(Memory(at) + CodesAt(unit, 0), codes, strips * kCodeBytes);
        Copy(Memory(at) + ScalesAt(unit, 0), scales, strips * scale_bytes_);
        codes += code_step;
        if ((((at.step * kUnits + unit + 1) * kUnitInputs) & within_span) == 0)
          scales += scale_step;
      }
    });
  }

  // Inputs that are padding read as zeros. Rows that the input lacks may hold anything.
  __device__ void FetchInput() const {
    AwaitEarlierKernels();
    Fetch(barriers_.has_input, [&](const Cursor& at) {
#pragma unroll 2
      for (int piece = lane_; piece < rows * kInputs / 8; piece += kWarpSize) {
        const int row = piece / (kInputs / 8);
        const int input = piece % (kInputs / 8) * 8;
        const int column = at.step * kInputs + input;
        const bool exists = column < args_.in.columns;
        CopyAsync(Memory(at) + InputAt(row, input),
                  args_.in.template Row<uint16_t>(first_row + row) + (exists ? column : 0), exists);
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
    __syncwarp();
    if (lane_ == 0) barriers_.drained[at.stage].Arrive();
  }

  // Offsets in a stage.
  __device__ static int InputAt(int row, int input) {
    return (input / kLineInputs * kRows + row) * 2 * kLineInputs +
           (input % kLineInputs / 8 ^ row % 8) * 16;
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

  __device__ void Copy(std::byte* to, const std::byte* from, int bytes) const {
#pragma unroll 4
    for (int byte = lane_ * 16; byte < bytes; byte += kWarpSize * 16)
      CopyAsync(to + byte, from + byte, true);
  }

  // Calls `start_copies` for each step once its stage is free.
  template <typename Start>
  __device__ void Fetch(SharedBarrier* barriers, const Start& start_copies) const {
#pragma unroll 1
    for (Cursor at; at.step < steps; at.Advance(args_.plan)) {
      if (at.lap > 0) barriers_.drained[at.stage].AwaitPhase(at.lap - 1);
      start_copies(at);
      barriers[at.stage].ArriveAfterCopies();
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
