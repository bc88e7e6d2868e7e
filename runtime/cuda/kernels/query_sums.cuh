// The softmax of the two queries that a lane has a part of. Every attention kernel does its
// arithmetic through this, which is why they agree bit for bit.
//
// Scores and sums of values are arrays of blocks of 8 columns, laid out as accumulators are.
#pragma once

#include "runtime/cuda/kernels/kv_element.cuh"
#include "runtime/cuda/kernels/softmax_fold.cuh"

namespace outrider {

struct Query {
  // The work's `index`th, or if it has fewer, its last with no keys.
  __device__ static Query Of(const AttendArgs& args, const AttentionWork& work, int kv_head,
                             int index) {
    const int group = args.heads / args.kv.kv_heads;
    const int query = work.first_query + min(index, work.query_count - 1);
    const int row = query / group;
    return {row, kv_head * group + query % group,
            index < work.query_count ? args.rows[row].key_count : 0};
  }

  template <typename Head>
  __device__ const auto* Elements(const AttendArgs& args) const {
    return QueryOf<typename Head::Activation>(args, row, head);
  }

  int row;
  int head;
  int key_count;
};

// Two elements of a query, as the tensor cores take them.
template <typename Head>
__device__ uint32_t QueryOperand(uint32_t bits, float query_scale) {
  if constexpr (Head::kIsFp8) {
    Pack<typename Head::Activation, 2> pair;
    memcpy(&pair, &bits, sizeof(bits));
    bits = PackPair<typename Head::Operand>(pair.Get(0) * query_scale, pair.Get(1) * query_scale);
  }
  return bits;
}

// Leaves query q only the keys that it sees, of those from `first_key` on.
template <int kBlocks>
__device__ void MaskScores(int q, int key_count, int window, int first_key,
                           float (&scores)[kBlocks][4]) {
  const int begin = FirstKey(key_count, window);
  const unsigned seen = key_count - begin;
  // An earlier key's place wraps around, so one comparison serves both ends.
  const unsigned place = first_key + threadIdx.x % 4 * 2 - begin;
#pragma unroll
  for (int i = 0; i < 2 * kBlocks; ++i) {
    float& score = scores[i / 2][2 * q + i % 2];
    score = place + i / 2 * 8 + i % 2 < seen ? score : -INFINITY;
  }
}

template <int kBlocks>
__device__ float HighestScore(int q, const float (&scores)[kBlocks][4]) {
  float even = scores[0][2 * q];
  float odd = scores[0][2 * q + 1];
#pragma unroll
  for (int n = 1; n < kBlocks; ++n) {
    even = fmaxf(even, scores[n][2 * q]);
    odd = fmaxf(odd, scores[n][2 * q + 1]);
  }
  const float own = fmaxf(even, odd);
  const float pair = fmaxf(own, __shfl_xor_sync(kAllLanes, own, 1));
  return fmaxf(pair, __shfl_xor_sync(kAllLanes, pair, 2));
}

// A tile's weights are summed by quarters, so that four warps can share them.
inline constexpr int kTileQuarters = 4;

// One query's softmax over a segment. For each tile: Raise, Weigh and Add.
class SegmentSoftmax {
 public:
  // Returns the factor for the sums of values so far.
  __device__ float Raise(float highest_score, float log2_scale) {
    const Fold fold(total_.reference, highest_score * log2_scale);
    total_ = {fold.reference, total_.sum * fold.earlier_weight};
    return fold.earlier_weight;
  }

  // Makes weights of query q's scores, and sums the lane's in each quarter that they cover.
  template <int kBlocks, int kQuarters>
  __device__ void Weigh(int q, float log2_scale, float (&scores)[kBlocks][4],
                        float (&sums)[kQuarters]) const {
    constexpr int kEach = 2 * kBlocks / kQuarters;
#pragma unroll
    for (int i = 0; i < 2 * kBlocks; ++i) {
      float& score = scores[i / 2][2 * q + i % 2];
      score = Exp2(fmaf(score, log2_scale, -Subtrahend(total_.reference)));
      sums[i / kEach] = i % kEach == 0 ? score : sums[i / kEach] + score;
    }
  }

  __device__ void Add(const float (&sums)[kTileQuarters]) {
    total_.sum += (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  // The lane's part.
  __device__ float Sum() const { return total_.sum; }

  // Ends the segment, and starts the next.
  __device__ Total Take() {
    Total whole = total_;
    whole.sum += __shfl_xor_sync(kAllLanes, whole.sum, 1);
    whole.sum += __shfl_xor_sync(kAllLanes, whole.sum, 2);
    total_ = {};
    return whole;
  }

 private:
  // Its sum is spread over the four lanes that share the query.
  Total total_;
};

// A block of weights, as half of an operand.
template <typename Operand>
__device__ uint2 PackWeights(const float (&weights)[4]) {
  return {PackPair<Operand>(weights[0], weights[1]), PackPair<Operand>(weights[2], weights[3])};
}

template <typename Operand, int kSteps>
__device__ void PackWeights(const float (&weights)[2 * kSteps][4],
                            uint32_t (&operands)[kSteps][4]) {
#pragma unroll
  for (int n = 0; n < 2 * kSteps; ++n) {
    const uint2 half = PackWeights<Operand>(weights[n]);
    operands[n / 2][n % 2 * 2] = half.x;
    operands[n / 2][n % 2 * 2 + 1] = half.y;
  }
}

// For a whole warp. Nearly always both factors are 1.
template <int kBlocks>
__device__ void ScaleSums(float first, float second, float (&values)[kBlocks][4]) {
  if (!__any_sync(kAllLanes, first != 1 || second != 1)) return;
#pragma unroll
  for (int i = 0; i < 4 * kBlocks; ++i) values[i / 4][i % 4] *= i % 4 < 2 ? first : second;
}

// Folds the totals of earlier keys into `later`, and gives what does the same for the values.
__device__ inline void FoldTotals(Total first, Total second, Total (&later)[2], Fold (&folds)[2]) {
  folds[0] = first.Absorb(later[0]);
  folds[1] = second.Absorb(later[1]);
  later[0] = first;
  later[1] = second;
}

// These two keep the sums of earlier keys: in registers, or in the thread's own part of the
// workspace. FoldInto makes the sums of later keys those of both.
template <int kBlocks>
class HeldSums {
 public:
  __device__ void Keep(const Total (&totals)[2], const float (&values)[kBlocks][4]) {
    totals_[0] = totals[0];
    totals_[1] = totals[1];
#pragma unroll
    for (int i = 0; i < 4 * kBlocks; ++i) values_[i / 4][i % 4] = values[i / 4][i % 4];
  }

  __device__ void FoldInto(Total (&totals)[2], float (&values)[kBlocks][4]) const {
    Fold folds[2];
    FoldTotals(totals_[0], totals_[1], totals, folds);
#pragma unroll
    for (int i = 0; i < 4 * kBlocks; ++i)
      values[i / 4][i % 4] = folds[i % 4 / 2](values_[i / 4][i % 4], values[i / 4][i % 4]);
  }

 private:
  Total totals_[2];
  float values_[kBlocks][4] = {};
};

// A thread with more than kWarpColumns has several parts, one after another.
template <int kBlockThreads, int kParts = 1>
class StoredSums {
 public:
  __device__ StoredSums(const AttendArgs& args, KeptSums kind, int part = 0)
      : own_(reinterpret_cast<float4*>(args.kept_sums) +
             ((size_t{blockIdx.x} * kKeptKinds + kind) * kParts + part) * kBlockThreads *
                 kKeptFloats / 4 +
             threadIdx.x) {}

  template <int kBlocks>
  __device__ void Keep(const Total (&totals)[2], const float (&values)[kBlocks][4]) const {
    own_[0] = {totals[0].reference, totals[0].sum, totals[1].reference, totals[1].sum};
#pragma unroll
    for (int n = 0; n < kBlocks; ++n)
      Block(n) = {values[n][0], values[n][1], values[n][2], values[n][3]};
  }

  template <int kBlocks>
  __device__ void FoldInto(Total (&totals)[2], float (&values)[kBlocks][4]) const {
    const float4 kept = own_[0];
    Fold folds[2];
    FoldTotals({kept.x, kept.y}, {kept.z, kept.w}, totals, folds);
#pragma unroll
    for (int n = 0; n < kBlocks; ++n) {
      const float4 four = Block(n);
      const float earlier[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) values[n][i] = folds[i / 2](earlier[i], values[n][i]);
    }
  }

  __device__ float4& Block(int n) const { return own_[(1 + n) * ptrdiff_t{kBlockThreads}]; }

 private:
  float4* own_;
};

// Writes the columns from `first_column` on of query q's result.
template <typename Head, int kBlocks>
__device__ void WriteResult(const AttendArgs& args, const Query& query, int q, int first_column,
                            const Total& total, const float (&values)[kBlocks][4]) {
  if (query.key_count == 0) return;
  using T = typename Head::Activation;
  const float scale = total.Normalizer(args, query.head);
  const int column = first_column + threadIdx.x % 4 * 2;
  uint32_t results[kBlocks];
  if (args.query_stride == Head::kDim) {
#pragma unroll
    for (int n = 0; n < kBlocks; ++n)
      results[n] = PackPair<T>(values[n][2 * q] * scale, values[n][2 * q + 1] * scale);
  } else {
    // No store comes between these loads, so none waits for another.
    const T* gates = query.Elements<Head>(args) + Head::kDim + column;
#pragma unroll
    for (int n = 0; n < kBlocks; ++n) {
      const auto gate = Pack<T, 2>::Load(gates + ptrdiff_t{n} * 8);
      results[n] = PackPair<T>(TimesSigmoid(values[n][2 * q] * scale, gate.Get(0)),
                               TimesSigmoid(values[n][2 * q + 1] * scale, gate.Get(1)));
    }
  }
  auto* pairs = reinterpret_cast<uint32_t*>(args.out.Row<T>(query.row) +
                                            int64_t{query.head} * Head::kDim + column);
#pragma unroll
  for (int n = 0; n < kBlocks; ++n) pairs[ptrdiff_t{n} * 4] = results[n];
}

}  // namespace outrider
