// How a product is spread over the GPU. No plan changes a result.
#pragma once

#include "cuda_layout.h"
#include "kernel_parts/gemm_plan.h"

namespace outrider::quant {

// A block sums some strips for some tiles of rows. Two more warps fetch the weights and the input.
inline constexpr int kMostSummingWarps = 14;
inline constexpr int kFetchingWarps = 2;
// Of a multiprocessor. A block's warps go to them in turn.
inline constexpr int kSchedulers = 4;
inline constexpr int kTileRows = 8;
inline constexpr int kMostTiles = 8;
// With more, the first fetches hold up the small kernel before the product.
inline constexpr int kMostStages = 7;

// One warp alone cannot decode a strip as fast as the tensor cores add it. So in a block with few
// strips, this many take turns on each: they decode side by side, and hand the sums on.
inline constexpr int kRelayWarps = 3;
inline constexpr int kMostRelayTiles = 4;

// A stage of shared memory holds the input's lines, and then unit by unit the strips' codes and
// their scales.
OUTRIDER_HOST_DEVICE constexpr int StageUnits(Coding coding, int tiles, bool relay) {
  return relay || (tiles <= 2 && BitsOf(coding) == 4) ? 2 : 1;
}
OUTRIDER_HOST_DEVICE constexpr int UnitInputBytes(int tiles) {
  return tiles * kTileRows * kUnitInputs * 2;
}

struct ProductPlan {
  int Warps() const {
    if (in_step) return std::max(strips, kFetchingWarps) * kSchedulers;
    return (relay ? strips * kRelayWarps : strips) + kFetchingWarps;
  }

  // In a block. 1, 2, 4 or 8 tiles.
  int tiles = 1;
  int strips = 1;
  bool relay = false;
  // Whether the relays' warps of the same turn share a scheduler. They then add at the same time,
  // and no warp that decodes delays one that adds.
  bool in_step = false;
  int stages = 0;
  int stage_bytes = 0;
  // What a block asks for, and the most that any may.
  int shared_bytes = 0;
  int shared_limit = 0;
};

struct GpuSize {
  int multiprocessors = 0;
  // Of each.
  int shared_bytes = 0;
};

// With this many tiles and strips, or as many strips as fit.
ProductPlan MakePlan(const GpuSize& gpu, const CudaLayout& layout, int rows, int tiles, int strips);
ProductPlan ChoosePlan(const GpuSize& gpu, const CudaLayout& layout, int rows);

// Hopper's kernels. Decoding is slow to start, so few rows need many warps. Segments in turn and
// scales by group each take a second set of sums.
inline constexpr GemmKernel kDecodingKernels[] = {{8, 4},   {32, 4},       {64, 4},
                                                  {128, 3}, {64, 2, true}, {128, 2, true}};
inline constexpr GemmKernel kFp8Kernels[] = {{8}, {32}, {64}, {128}, {256}};
inline constexpr GemmKernel kGroupedFp8Kernels[] = {
    {8}, {32}, {64}, {128}, {.tile_rows = 256, .takes_registers = true}};

GemmShape DecodingGemmShape(const CudaLayout& layout);
GemmShape Fp8GemmShape(const CudaLayout& layout);

}  // namespace outrider::quant
