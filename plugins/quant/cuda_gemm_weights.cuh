// Quantized weights in a warpgroup GEMM. A line of their codes, or of their scales, is one unit of
// one strip.
#pragma once

#include "cuda_layout.h"
#include "kernel_parts/expert_gemm.cuh"

namespace outrider::quant {

// Part of a format.
struct StripLines {
  // Queues the GEMM of a format that has this part. `in` has pairs of bytes as its elements.
  template <typename Format>
  static void Launch(const CudaQueue& queue, const GemmPlan& plan, const CudaWeights& weights,
                     const ExpertRouting& routing, const typename Format::Args& format,
                     const Matrix& in, const Matrix& out) {
    GemmArgs<Format> args = {Describe(plan, weights), format, out, plan};
    if (routing.experts > 0) {
      const int expert_stride = weights.layout.MatrixStrips() * kStripOutputs;
      return LaunchExpertGemm(queue, args, DescribeExperts(routing, in, out.rows, expert_stride));
    }
    args.operands.in = DescribePanels(in, plan.lines, plan.units * Format::kLayout.input_panels);
    LaunchWarpgroupGemm(queue, args);
  }

  static GemmOperands Describe(const GemmPlan& plan, const CudaWeights& weights) {
    const CudaLayout& layout = weights.layout;
    const auto describe = [&](const std::byte* data, unsigned bytes, int units, unsigned in_stage) {
      const unsigned strips = plan.tile_outputs / kStripOutputs;
      return DescribeLines(data, bytes, {layout.Strips(), bytes, strips},
                           {units, size_t{bytes} * layout.Strips(), in_stage});
    };
    return {{},
            describe(weights.Chunk(0, 0), UnitCodeBytes(layout.coding), layout.Units(), plan.units),
            describe(weights.Span(0, 0), layout.UnitScaleBytes(),
                     ((layout.Units() - 1) >> layout.ScaleShift()) + 1, plan.ScaleUnits())};
  }

  // The warp's own, in its tile. A narrow tile's last warps read what lies after it, and their sums
  // are dropped.
  __device__ static int Strip(const GemmRing& ring) {
    return ring.Place() * kGroupWarps + static_cast<int>(threadIdx.x) / kWarpSize % kGroupWarps;
  }
  // The first strip's, for a unit of the stage.
  __device__ static const std::byte* Scales(const GemmPlan& plan, const GemmRing& ring, int unit) {
    const int offset = plan.scales_at + (unit >> plan.scale_shift) * plan.unit_scale_bytes;
    return ring.Stage() + offset;
  }
};

}  // namespace outrider::quant
