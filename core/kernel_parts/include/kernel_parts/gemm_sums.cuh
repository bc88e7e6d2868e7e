// What becomes of a warpgroup's sums, which are for 64 outputs and have the rows on their narrow
// side. `spare` is GemmPlan::spare_bytes of shared memory.
#pragma once

#include "kernel_parts/gemm_plan.h"
#include "kernel_parts/warpgroup.cuh"
#include "outrider/matrix.h"

namespace outrider {

// Barrier 0 is the whole block's.
__device__ inline void SyncGroups(int first_group, int groups, int most_groups) {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + first_group + (groups > 1 ? most_groups : 0)),
               "r"(groups * kGroupThreads)
               : "memory");
}

// Leaves the sums of a segment, other than the first, for the group that has that.
template <int kRows>
__device__ void LeaveSums(const GroupSums<kRows>& sums, int segment, std::byte* spare) {
  auto& part = reinterpret_cast<float4(*)[kRows / 8][kGroupThreads]>(spare)[segment - 1];
#pragma unroll
  for (int i = 0; i < kRows / 8; ++i)
    part[i][threadIdx.x % kGroupThreads] = {sums[i][0], sums[i][1], sums[i][2], sums[i][3]};
}

template <int kRows>
__device__ void AddLeftSums(GroupSums<kRows>& sums, int segments, const std::byte* spare) {
  const auto* parts = reinterpret_cast<const float4(*)[kRows / 8][kGroupThreads]>(spare);
#pragma unroll 1
  for (int segment = 1; segment < segments; ++segment) {
#pragma unroll
    for (int i = 0; i < kRows / 8; ++i) {
      const float4 part = parts[segment - 1][i][threadIdx.x % kGroupThreads];
      sums[i][0] += part.x;
      sums[i][1] += part.y;
      sums[i][2] += part.z;
      sums[i][3] += part.w;
    }
  }
}

// Says where a tile's rows go. A whole warp asks for row base + offset, with the same `base`: a
// constant, which is a multiple of the next power of two above its offsets, up to 32.
struct RowsInOrder {
  // Negative for a row that the tile lacks.
  __device__ int OutputRow(int base, int offset) const {
    return base + offset < count ? base + offset : -1;
  }

  int count;
};

// `out` has a group's columns of a tile, which may be fewer than 64 or none.
template <int kRows, typename Rows>
__device__ void WriteEachSum(const GroupSums<kRows>& sums, const Matrix& out, const Rows& rows) {
  const int lane = threadIdx.x % kWarpSize;
  const int first = threadIdx.x % kGroupThreads / kWarpSize * 16 + lane / 4;
  const auto write = [&]<typename Out>(Out* data) {
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) {
      const int row = rows.OutputRow(i / 4 * 8, lane % 4 * 2 + i % 2);
      const int column = first + i / 2 % 2 * 8;
      if (row >= 0 && column < out.columns)
        data[int64_t{row} * static_cast<int>(out.stride) + column] =
            static_cast<Out>(sums[i / 4][i % 4]);
    }
  };
  if (out.type == DType::kFloat32) return write(static_cast<float*>(out.data));
  if (out.type == DType::kFloat16) return write(static_cast<__half*>(out.data));
  write(static_cast<__nv_bfloat16*>(out.data));
}

// The same in pieces of 16 bytes, for aligned 16-bit columns.
template <typename T, int kRows, typename Rows>
__device__ void WriteTurnedSums(const GroupSums<kRows>& sums, const Matrix& out, const Rows& rows,
                                int group, std::byte* spare) {
  constexpr int kPart = std::min(kRows, int{kTurnedRows});
  const int thread = threadIdx.x % kGroupThreads;
#pragma unroll
  for (int first = 0; first < kRows; first += kPart) {
    SyncGroups(group, 1, 0);
#pragma unroll
    for (int row = 0; row < kPart; row += 16) {
      const float(&upper)[4] = sums[(first + row) / 8];
      const float(&lower)[4] = sums[(first + row) / 8 + 1];
      asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                       SharedAddress(spare + SwizzledAt(row + thread / 16 % 2 * 8 + thread % 8,
                                                        thread / kWarpSize * 2 + thread / 8 % 2))),
                   "r"(PackPair<T>(upper[0], upper[1])), "r"(PackPair<T>(upper[2], upper[3])),
                   "r"(PackPair<T>(lower[0], lower[1])), "r"(PackPair<T>(lower[2], lower[3]))
                   : "memory");
    }
    SyncGroups(group, 1, 0);
#pragma unroll
    for (int i = 0; i < kPart / 16; ++i) {
      const int row = rows.OutputRow(first + i * 16, thread / 8);
      if (row < 0 || thread % 8 * 8 >= out.columns) continue;
      reinterpret_cast<uint4*>(out.Row<T>(row))[thread % 8] =
          *reinterpret_cast<const uint4*>(spare + SwizzledAt(i * 16 + thread / 8, thread % 8));
    }
  }
}

template <int kRows, typename Rows>
__device__ void WriteSums(const GroupSums<kRows>& sums, const Matrix& out, const Rows& rows,
                          int group, std::byte* spare) {
  if constexpr (kRows >= 32) {
    const bool in_lines = out.columns % 8 == 0 && out.stride % 8 == 0 &&
                          reinterpret_cast<uintptr_t>(out.data) % 16 == 0;
    if (in_lines && out.type == DType::kFloat16)
      return WriteTurnedSums<__half, kRows>(sums, out, rows, group, spare);
    if (in_lines && out.type == DType::kBFloat16)
      return WriteTurnedSums<__nv_bfloat16, kRows>(sums, out, rows, group, spare);
  }
  WriteEachSum<kRows>(sums, out, rows);
}

}  // namespace outrider
