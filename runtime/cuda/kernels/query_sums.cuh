// The softmax of the two queries that a lane has a part of. Every attention kernel does its
// arithmetic through this, which is why they agree bit for bit.
#pragma once

#include "runtime/cuda/kernels/kv_element.cuh"
#include "runtime/cuda/kernels/softmax_fold.cuh"

namespace outrider {

// Of 16 queries against a tile of keys, as accumulators lay them out.
using TileScores = float[kKeyTile / 8][4];
// The same as operands, for each 16 keys.
using TileWeights = uint32_t[kKeyTile / 16][4];

struct Query {
  // The work's `index`th.
  __device__ static Query Of(const AttendArgs& args, const AttentionWork& work, int kv_head,
                             int index) {
    if (index >= work.query_count) return {};
    const int group = args.heads / args.kv.kv_heads;
    const int query = work.first_query + index;
    const AttentionRow row = args.rows[query / group];
    return {query / group, kv_head * group + query % group, FirstKey(row.key_count, args.window),
            row.key_count, row.first_partial};
  }

  // Into the lane's part of the operands, as its query q.
  template <typename T, typename Operand, int kSteps>
  __device__ void Load(const Matrix& queries, int q, uint32_t (&operands)[kSteps][4]) const {
    const T* own = queries.Row<T>(row) + int64_t{head} * kSteps * 16 + threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      uint32_t& operand = operands[i / 2][q + i % 2 * 2];
      operand = key_count > 0 ? *reinterpret_cast<const uint32_t*>(own + ptrdiff_t{i} * 8) : 0;
      if constexpr (!std::is_same_v<T, Operand>) {
        operand = PackPair<Operand>(FromBFloat16(operand), FromBFloat16(operand >> 16));
      }
    }
  }

  int row = 0;
  int head = 0;
  int first_key = 0;
  // 0 if the tile has no query here.
  int key_count = 0;
  int first_partial = -1;
};

// Leaves query q only the tile's keys from `begin` to before `end`.
__device__ inline void MaskScores(int q, int begin, int end, TileScores& scores) {
  begin -= threadIdx.x % 4 * 2;
  end -= threadIdx.x % 4 * 2;
#pragma unroll
  for (int i = 0; i < kKeyTile / 4; ++i) {
    const int key = i / 2 * 8 + i % 2;
    float& score = scores[i / 2][2 * q + i % 2];
    score = key >= begin && key < end ? score : -INFINITY;
  }
}

template <typename Operand>
__device__ void PackWeights(const TileScores& scores, TileWeights& weights) {
#pragma unroll
  for (int i = 0; i < kKeyTile / 4; ++i) {
    const int first = i % 2 * 2;
    weights[i / 4][i % 4] = PackPair<Operand>(scores[i / 2][first], scores[i / 2][first + 1]);
  }
}

// Over one segment, or over all that are folded. In a segment's, the total is still spread over the
// four lanes that share a query.
template <int kColumns>
struct QuerySums {
  // Raise, and then Weigh for each column of the scores in turn, make them weights. Raise returns
  // the factor for Decay.
  __device__ float Raise(int q, TileScores& scores, float log2_scale) {
    float most = maximum[q];
#pragma unroll
    for (int i = 0; i < kKeyTile / 4; ++i)
      most = fmaxf(most, scores[i / 2][2 * q + i % 2] *= log2_scale);
    most = fmaxf(most, __shfl_xor_sync(kAllLanes, most, 1));
    most = fmaxf(most, __shfl_xor_sync(kAllLanes, most, 2));
    const float decay = Exp2(maximum[q] - Reference(most));
    maximum[q] = most;
    total[q] *= decay;
    return decay;
  }
  __device__ void Weigh(int q, float (&scores)[4]) {
#pragma unroll
    for (int i = 2 * q; i < 2 * q + 2; ++i)
      total[q] += scores[i] = Exp2(scores[i] - Reference(maximum[q]));
  }

  // Of the 8 columns from 8 * n on, as is FoldValues.
  __device__ void Decay(int q, int n, float factor) {
    values[n][2 * q] *= factor;
    values[n][2 * q + 1] *= factor;
  }

  // Ends query q's segment but for its values, and returns its maximum and whole total.
  __device__ float2 TakeTotals(int q) {
    float sum = total[q];
    sum += __shfl_xor_sync(kAllLanes, sum, 1);
    sum += __shfl_xor_sync(kAllLanes, sum, 2);
    const float2 totals = {maximum[q], sum};
    maximum[q] = -INFINITY;
    total[q] = 0;
    return totals;
  }

  // These two fold a later segment in. The second leaves its values at zero.
  __device__ Fold FoldTotals(int q, float2 later) {
    const Fold fold(maximum[q], later.x);
    maximum[q] = fold.maximum;
    total[q] = fold(total[q], later.y);
    return fold;
  }
  __device__ void FoldValues(int q, int n, const Fold& fold, QuerySums& later) {
#pragma unroll
    for (int i = 2 * q; i < 2 * q + 2; ++i) {
      values[n][i] = fold(values[n][i], later.values[n][i]);
      later.values[n][i] = 0;
    }
  }
  __device__ void FoldAll(int q, float2 totals, QuerySums& later) {
    const Fold fold = FoldTotals(q, totals);
#pragma unroll
    for (int n = 0; n < kColumns / 8; ++n) FoldValues(q, n, fold, later);
  }

  // `out` is where these columns of query q's result begin.
  template <typename T>
  __device__ void Write(int q, float value_scale, T* out) {
    const float scale = Normalizer(total[q], value_scale);
#pragma unroll
    for (int n = 0; n < kColumns / 8; ++n) {
      reinterpret_cast<uint32_t*>(out)[n * 4 + threadIdx.x % 4] =
          PackPair<T>(values[n][2 * q] * scale, values[n][2 * q + 1] * scale);
    }
  }

  float maximum[2] = {-INFINITY, -INFINITY};
  float total[2] = {};
  float values[kColumns / 8][4] = {};
};

}  // namespace outrider
