// A product with few outputs, which would leave a GEMM with few blocks and long chains. Warp w sums
// every eighth run of 32 inputs, and the warps' sums are added in order, whatever the tiling.
#pragma once

#include "kernel_parts/row_steps.cuh"
#include "kernel_parts/tensor_core.cuh"

namespace outrider {

inline constexpr int kNarrowWarps = 8;
inline constexpr int kNarrowThreads = kNarrowWarps * kWarpSize;

// A block's part, in tiles of 16 rows x 8 outputs, and the loads in flight for each.
template <int kRowTilesT, int kOutputTilesT, int kLoadsT>
struct NarrowTiling {
  static constexpr int kRowTiles = kRowTilesT;
  static constexpr int kOutputTiles = kOutputTilesT;
  static constexpr int kRows = 16 * kRowTiles;
  static constexpr int kOutputs = 8 * kOutputTiles;
  static constexpr int kLoads = kLoadsT;

  static int Blocks(int rows, int outputs) {
    return CeilDiv(rows, kRows) * CeilDiv(outputs, kOutputs);
  }
};
using ManyNarrowRows = NarrowTiling<2, 4, 2>;
inline constexpr int kMostFewNarrowRows = 128;

// For a whole block, of number `block`. It calls await() before it reads `in`, and at last
// emit(row, output, sum) for each of its elements.
template <typename T, typename Tiling, typename Await, typename Emit>
__device__ void MultiplyNarrow(const Matrix& in, const Matrix& weights, int block,
                               const Await& await, const Emit& emit) {
  // Of the two tensor-core steps that one 16-byte load feeds.
  constexpr int kRunInputs = 32;
  constexpr int kStride = kNarrowWarps * kRunInputs;
  __shared__ float warp_sums[kNarrowWarps][Tiling::kRows * Tiling::kOutputs];
  const int across = CeilDiv(weights.rows, Tiling::kOutputs);
  const int first_row = block / across * Tiling::kRows;
  const int first_output = block % across * Tiling::kOutputs;
  const int warp = threadIdx.x / kWarpSize;
  const int line = threadIdx.x % kWarpSize / 4;
  const int quarter = threadIdx.x % 4;
  if (Tiling::kOutputs == kNarrowWarps && first_output + warp < weights.rows) {
    for (int column = threadIdx.x % kWarpSize * 64; column < in.columns; column += kWarpSize * 64)
      PrefetchToL2(weights.Row<T>(first_output + warp) + column);
  }
  await();

  // Both operands have their inputs in the same order, which need not be the instruction's.
  const auto load = [&](const Matrix& matrix, int row, int column) {
    if (row >= matrix.rows || column >= in.columns) return uint4{};
    return *reinterpret_cast<const uint4*>(matrix.Row<T>(row) + column);
  };
  float sums[Tiling::kRowTiles][Tiling::kOutputTiles][4] = {};
  for (int first = warp * kRunInputs; first < in.columns; first += Tiling::kLoads * kStride) {
    uint4 rows[Tiling::kLoads][2 * Tiling::kRowTiles];
    uint4 outputs[Tiling::kLoads][Tiling::kOutputTiles];
#pragma unroll
    for (int i = 0; i < Tiling::kLoads; ++i) {
      const int column = first + i * kStride + quarter * kLoadElements;
#pragma unroll
      for (int r = 0; r < 2 * Tiling::kRowTiles; ++r)
        rows[i][r] = load(in, first_row + 8 * r + line, column);
#pragma unroll
      for (int o = 0; o < Tiling::kOutputTiles; ++o)
        outputs[i][o] = load(weights, first_output + 8 * o + line, column);
    }
#pragma unroll
    for (int i = 0; i < Tiling::kLoads; ++i) {
      if (first + i * kStride >= in.columns) break;
#pragma unroll
      for (int r = 0; r < Tiling::kRowTiles; ++r) {
        const uint4 top = rows[i][2 * r];
        const uint4 bottom = rows[i][2 * r + 1];
#pragma unroll
        for (int o = 0; o < Tiling::kOutputTiles; ++o) {
          Mma<T>(sums[r][o], {top.x, bottom.x, top.y, bottom.y}, outputs[i][o].x, outputs[i][o].y);
          Mma<T>(sums[r][o], {top.z, bottom.z, top.w, bottom.w}, outputs[i][o].z, outputs[i][o].w);
        }
      }
    }
  }
#pragma unroll
  for (int r = 0; r < Tiling::kRowTiles; ++r) {
#pragma unroll
    for (int o = 0; o < Tiling::kOutputTiles; ++o) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = 16 * r + i / 2 * 8 + line;
        warp_sums[warp][row * Tiling::kOutputs + 8 * o + 2 * quarter + i % 2] = sums[r][o][i];
      }
    }
  }
  __syncthreads();

  for (int i = threadIdx.x; i < Tiling::kRows * Tiling::kOutputs; i += kNarrowThreads) {
    const int row = first_row + i / Tiling::kOutputs;
    const int output = first_output + i % Tiling::kOutputs;
    if (row >= in.rows || output >= weights.rows) continue;
    float sum = 0;
#pragma unroll
    for (const auto& of_warp : warp_sums) sum += of_warp[i];
    emit(row, output, sum);
  }
}

}  // namespace outrider
