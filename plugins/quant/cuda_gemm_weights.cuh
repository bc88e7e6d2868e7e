// Fetches quantized weights for a warpgroup GEMM. A stage has a unit of the tile's strips: all
// their codes, and then their scales.
#pragma once

#include "cuda_layout.h"
#include "kernel_parts/warpgroup_gemm.cuh"

namespace outrider::quant {

static_assert(kUnitInputs == kGemmStepInputs && kStripOutputs * kGroupWarps == kGemmGroupOutputs);

template <Coding kCoding, bool kWithScales>
struct StagedWeights {
  static constexpr int kCodeBytes = UnitCodeBytes(kCoding);

  // Strips that the matrix lacks are left as they are, and their sums are dropped.
  __device__ static int Strips(const CudaLayout& layout, const GemmPlan& plan,
                               const GemmTile& tile) {
    return min(plan.groups * kGroupWarps, layout.Strips() - tile.first_output / kStripOutputs);
  }

  template <typename Args>
  __device__ static int WeightBytes(const Args& args, const GemmPlan& plan, const GemmTile& tile) {
    const CudaLayout& layout = args.weights.layout;
    return Strips(layout, plan, tile) * (kCodeBytes + (kWithScales ? layout.UnitScaleBytes() : 0));
  }

  template <typename Args>
  __device__ static void FetchWeights(const Args& args, const GemmPlan& plan, const GemmTile& tile,
                                      int step, const GemmRing& ring, uint64_t eviction) {
    const CudaLayout& layout = args.weights.layout;
    const int first = tile.first_output / kStripOutputs;
    const int strips = Strips(layout, plan, tile);
    CopyBulk(ring.Weights(), args.weights.data + layout.CodesAt(step, first), strips * kCodeBytes,
             ring.Filled(), eviction);
    if constexpr (kWithScales) {
      CopyBulk(ring.Weights() + ScalesAt(layout, plan, 0),
               args.weights.data + layout.ScalesAt(step, first), strips * layout.UnitScaleBytes(),
               ring.Filled(), eviction);
    }
  }

  // From the start of the stage's weights. A warp's index is that of its strip.
  __device__ static int ScalesAt(const CudaLayout& layout, const GemmPlan& plan, int strip) {
    return plan.groups * kGroupWarps * kCodeBytes + strip * layout.UnitScaleBytes();
  }
};

}  // namespace outrider::quant
