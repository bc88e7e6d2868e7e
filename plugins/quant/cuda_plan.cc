#include "cuda_plan.h"

#include <algorithm>
#include <limits>

namespace outrider::quant {
namespace {

// The system's share of a block's shared memory, the barriers and the sums that are handed on.
constexpr int kOtherBytes = 12 << 10;
// Swizzled lines need it.
constexpr int kStageAlignment = 1024;

int Blocks(const CudaLayout& layout, int rows, const ProductPlan& plan) {
  return CeilDiv(layout.Strips(), plan.strips) * CeilDiv(rows, plan.tiles * kTileRows);
}

// Roughly, the cycles that the busiest multiprocessor spends on 16 inputs. The constants are fitted
// to timings of every plan on Hopper, where the plan of least cost is on average 2% off the best.
double Cost(const GpuSize& gpu, const CudaLayout& layout, int rows, const ProductPlan& plan) {
  const int waves = CeilDiv(Blocks(layout, rows, plan), gpu.multiprocessors);
  const double fetching =
      (32.0 * std::min(rows, plan.tiles * kTileRows) + 36.0 * BitsOf(layout.coding) * plan.strips) /
      24;
  const double chain = (plan.relay ? 20 : 48) + 5.0 * plan.tiles;
  const int strips = plan.relay ? plan.strips : CeilDiv(plan.strips, kSchedulers) * kSchedulers;
  const double summing = strips * (4 + 3.0 * plan.tiles);
  return waves * (std::max({fetching, chain, summing}) + (fetching + chain + summing) / 4);
}

}  // namespace

ProductPlan MakePlan(const GpuSize& gpu, const CudaLayout& layout, int rows, int tiles,
                     int strips) {
  ProductPlan plan = {tiles, strips,
                      tiles <= kMostRelayTiles && strips * kRelayWarps <= kMostSummingWarps};
  plan.shared_limit = gpu.shared_bytes - kOtherBytes;
  const int units = StageUnits(layout.coding, tiles, plan.relay);
  const int strip_bytes = UnitCodeBytes(layout.coding) + layout.UnitScaleBytes();
  // A relay needs a stage for each of its warps.
  const int most_stage_bytes = plan.shared_limit / kRelayWarps / kStageAlignment * kStageAlignment;
  plan.strips =
      std::clamp((most_stage_bytes / units - UnitInputBytes(tiles)) / strip_bytes, 1, strips);
  // One scheduler must have time for all their additions, and for all their decoding.
  plan.in_step = plan.relay && plan.strips * tiles <= kSchedulers && layout.coding != Coding::kNf4;
  plan.stage_bytes =
      CeilDiv(units * (UnitInputBytes(tiles) + plan.strips * strip_bytes), kStageAlignment) *
      kStageAlignment;
  const int room = gpu.shared_bytes / 2;
  plan.stages = std::min(
      {std::max(room / plan.stage_bytes, kRelayWarps), kMostStages, layout.Units() / units});
  plan.shared_bytes = plan.stages * plan.stage_bytes;
  // Blocks that start early would otherwise pair up on some multiprocessors and leave others idle.
  if (Blocks(layout, rows, plan) <= gpu.multiprocessors) {
    plan.shared_bytes = std::max(plan.shared_bytes, room);
  }
  return plan;
}

ProductPlan ChoosePlan(const GpuSize& gpu, const CudaLayout& layout, int rows) {
  ProductPlan best;
  double least = std::numeric_limits<double>::infinity();
  for (int tiles = 1; tiles <= kMostTiles && tiles / 2 * kTileRows < rows; tiles *= 2) {
    for (int strips = 1; strips <= kMostSummingWarps; ++strips) {
      const ProductPlan plan = MakePlan(gpu, layout, rows, tiles, strips);
      const double cost = Cost(gpu, layout, rows, plan);
      if (cost >= least) continue;
      least = cost;
      best = plan;
    }
  }
  return best;
}

GemmShape DecodingGemmShape(const CudaLayout& layout) {
  // As many as give a large card about four warpgroups for each multiprocessor.
  const int groups = CeilDiv(layout.outputs, kGemmGroupOutputs);
  const int segments = groups <= 132 ? 4 : groups <= 264 ? 2 : 1;
  return {
      .outputs = layout.outputs,
      .units = CeilDiv(layout.inputs, kUnitInputs),
      .segments = segments,
      .weight_bytes = UnitCodeBytes(layout.coding),
      .scale_bytes = layout.UnitScaleBytes(),
      .scale_shift = layout.ScaleShift(),
      .decode_time = layout.coding == Coding::kNf4 ? 214
                     : IsFp4(layout.coding)        ? 140
                                                   : 98,
      // Four bits are bound by decoding, so they gain more from room for the kernels around them.
      .few_row_bytes = BitsOf(layout.coding) == 4 ? 160 << 10 : kHopperSharedBytes,
      .kernels = kDecodingKernels};
}

GemmShape Fp8GemmShape(const CudaLayout& layout) {
  GemmShape shape = {.outputs = layout.outputs,
                     .units = CeilDiv(layout.inputs, kUnitInputs),
                     .input_bytes = 1,
                     .weight_bytes = UnitCodeBytes(layout.coding),
                     .scale_shift = layout.ScaleShift(),
                     .kernels = kFp8Kernels};
  if (layout.HasGroups()) {
    shape.scale_bytes = layout.UnitScaleBytes();
    shape.kernels = kGroupedFp8Kernels;
  }
  return shape;
}

}  // namespace outrider::quant
