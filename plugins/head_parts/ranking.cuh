// BestColumns on a GPU: in one kernel blocks rank chunks of a row, and in the next a warp joins
// them.
#pragma once

#include "kernel_parts/launch.cuh"
#include "ranking.h"

namespace outrider::heads {

inline constexpr int kRankingThreads = 256;

__device__ inline float Weight(Key key, Key best) {
  return key == 0 ? 0 : expf(ScoreOf(key) - ScoreOf(best));
}

__device__ inline Key WarpMax(Key key) {
  const auto high = static_cast<uint32_t>(key >> 32);
  const uint32_t best = __reduce_max_sync(kAllLanes, high);
  return Key{best} << 32 |
         __reduce_max_sync(kAllLanes, high == best ? static_cast<uint32_t>(key) : 0);
}

// Some columns of a row: their `width` best keys, falling, and then their total weight relative to
// the first.
struct Summaries {
  Key* words;
  int width;

  __device__ Key* Of(int part) const { return words + int64_t{part} * (width + 1); }
  __device__ void SetTotal(int part, float total) const {
    Of(part)[width] = __float_as_uint(total);
  }

  // A warp joins the first `count`. It calls visit(rank, key) and returns the total weight.
  template <typename Visit>
  __device__ float Join(int count, const Visit& visit) const {
    const int lane = threadIdx.x % kWarpSize;
    Key best = 0;
    Key last = ~Key{0};
    for (int rank = 0; rank < width; ++rank) {
      Key next = 0;
      for (int i = lane; i < count * width; i += kWarpSize) {
        const Key key = Of(i / width)[i % width];
        if (key < last && key > next) next = key;
      }
      last = WarpMax(next);
      if (rank == 0) best = last;
      visit(rank, last);
    }
    float total = 0;
    for (int part = lane; part < count; part += kWarpSize) {
      total += __uint_as_float(static_cast<uint32_t>(Of(part)[width])) * Weight(Of(part)[0], best);
    }
    return WarpSum(total);
  }
};

// A block of kRankingThreads ranks chunk blockIdx.y of the gridDim.y that `row` has.
template <typename ScoreOfColumn>
__device__ void RankChunk(int row, int columns, const ScoreOfColumn& score_of,
                          const Summaries& chunks) {
  constexpr int kWarps = kRankingThreads / kWarpSize;
  constexpr int kOwnLogits = kRankedChunk / kRankingThreads;
  __shared__ Key words[kWarps * (kMostWidth + 1)];

  Key keys[kOwnLogits];
#pragma unroll
  for (int i = 0; i < kOwnLogits; ++i) {
    const int column = blockIdx.y * kRankedChunk + i * kRankingThreads + threadIdx.x;
    const float score = score_of(min(column, columns - 1));
    keys[i] = column < columns ? MakeKey(score, column) : 0;
  }

  const Summaries warps = {words, chunks.width};
  const int warp = threadIdx.x / kWarpSize;
  const bool leads = threadIdx.x % kWarpSize == 0;
  Key best = 0;
  Key last = ~Key{0};
  for (int rank = 0; rank < chunks.width; ++rank) {
    Key next = 0;
#pragma unroll
    for (const Key key : keys) next = key < last && key > next ? key : next;
    last = WarpMax(next);
    if (rank == 0) best = last;
    if (leads) warps.Of(warp)[rank] = last;
  }
  float total = 0;
#pragma unroll
  for (const Key key : keys) total += Weight(key, best);
  total = WarpSum(total);
  if (leads) warps.SetTotal(warp, total);
  __syncthreads();

  if (warp != 0) return;
  const int chunk = row * gridDim.y + blockIdx.y;
  total = warps.Join(kWarps, [&](int rank, Key key) {
    if (leads) chunks.Of(chunk)[rank] = key;
  });
  if (leads) chunks.SetTotal(chunk, total);
}

// A warp joins the chunks of `row`. Each lane gets the column whose rank is its number.
__device__ inline RankedColumn JoinChunks(int row, const Summaries& chunks, int chunk_count) {
  const int own_rank = threadIdx.x % kWarpSize;
  const Summaries own_chunks = {chunks.Of(row * chunk_count), chunks.width};
  Key best = 0;
  Key own = 0;
  const float total = own_chunks.Join(chunk_count, [&](int rank, Key key) {
    if (rank == 0) best = key;
    if (rank == own_rank) own = key;
  });
  return {ColumnOf(own), ScoreOf(own), Weight(own, best) / total};
}

}  // namespace outrider::heads
