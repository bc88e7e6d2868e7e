#pragma once

#include "runtime/cuda/kernels/kv_tile.cuh"
#include "runtime/cuda/kernels/softmax_fold.cuh"

namespace outrider {

// Where the warps of a team hand each other their scores. There are at most two teams.
using ScoreExchange = float4[2][kKeyTile / 8][kWarpSize];

// One of the two queries that a lane has a part of.
struct Query {
  int row = 0;
  int head = 0;
  int first_key = 0;
  // 0 if the tile has no query here.
  int key_count = 0;
  int first_partial = -1;
};

// The softmax sums of a lane's two queries, as an accumulator lays them out.
template <int kColumns>
struct Sums {
  float maximum[2];
  float total[2];
  float values[kColumns / 8][4];

  __device__ void Reset() {
    *this = {};
    maximum[0] = maximum[1] = -INFINITY;
  }
};

// One warp's part in 16 queries against the keys of one piece of work.
//
// When a block has fewer queries than warps for them, kTeam warps share the 16: each scores some of
// a tile's keys, and then sums some of the values' columns. No sum is split, so the result is the
// same for every kTeam.
template <typename T, int kHeadDim, int kTeam>
class WarpAttention {
  static constexpr int kOwnKeys = kKeyTile / kTeam;
  static constexpr int kOwnColumns = kHeadDim / kTeam;

 public:
  __device__ WarpAttention(const AttendArgs& args, const AttentionWork& work, int kv_head)
      : args_(args), lane_(threadIdx.x % kWarpSize) {
    const int first = Team() * kSmallQueryTile;
    const int group = args.heads / args.kv.kv_heads;
    has_second_ = first + 8 < work.query_count;
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      const int index = first + q * 8 + lane_ / 4;
      if (index >= work.query_count) continue;
      const int query = work.first_query + index;
      const AttentionRow row = args.rows[query / group];
      queries_[q] = {query / group, kv_head * group + query % group,
                     FirstKey(row.key_count, args.window), row.key_count, row.first_partial};
    }
    most_keys_ = __reduce_max_sync(kAllLanes, max(queries_[0].key_count, queries_[1].key_count));
    segment_.Reset();
    folded_.Reset();
  }

  __device__ void LoadQueries() {
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      const Query& query = queries_[q];
      const auto* pairs = reinterpret_cast<const uint32_t*>(args_.queries.Row<T>(query.row) +
                                                            int64_t{query.head} * kHeadDim);
#pragma unroll
      for (int k = 0; k < kHeadDim / 16; ++k) {
        fragments_[k][q] = query.key_count > 0 ? pairs[k * 8 + lane_ % 4] : 0;
        fragments_[k][q + 2] = query.key_count > 0 ? pairs[k * 8 + 4 + lane_ % 4] : 0;
      }
    }
  }

  // The whole block must call it.
  __device__ void AddTile(const KvTile<T, kHeadDim>& tile, int first_key, ScoreExchange& exchange) {
    float scores[kKeyTile / 8][4] = {};
    if constexpr (kTeam > 1) {
      ScoreAsTeam(tile, exchange[Team()], scores);
    } else if (first_key < most_keys_) {
      Score(tile, scores);
    }
    if (first_key >= most_keys_) return;
    Weigh(0, first_key, scores);
    if (kTeam == 1 || has_second_) Weigh(1, first_key, scores);
    Accumulate(tile, scores);
  }

  __device__ void EndSegment(int segment) {
    if (segment * kKeySegment >= most_keys_) return;
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      float total = segment_.total[q];
      total += __shfl_xor_sync(kAllLanes, total, 1);
      total += __shfl_xor_sync(kAllLanes, total, 2);
      if (queries_[q].first_partial < 0) {
        FoldSegment(q, total);
      } else if (segment * kKeySegment < queries_[q].key_count) {
        StorePartial(q, segment, total);
      }
    }
    segment_.Reset();
  }

  __device__ void Finish() {
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      const Query& query = queries_[q];
      if (query.key_count == 0 || query.first_partial >= 0) continue;
      auto* pairs = reinterpret_cast<uint32_t*>(args_.out.Row<T>(query.row) +
                                                int64_t{query.head} * kHeadDim + FirstColumn());
      const float scale = Normalizer(folded_.total[q]);
#pragma unroll
      for (int n = 0; n < kOwnColumns / 8; ++n) {
        pairs[n * 4 + lane_ % 4] =
            PackPair<T>(folded_.values[n][2 * q] * scale, folded_.values[n][2 * q + 1] * scale);
      }
    }
  }

 private:
  __device__ static int Team() { return threadIdx.x / kWarpSize / kTeam; }
  __device__ static int Member() { return threadIdx.x / kWarpSize % kTeam; }
  __device__ static int FirstColumn() { return Member() * kOwnColumns; }

  __device__ void ScoreAsTeam(const KvTile<T, kHeadDim>& tile,
                              float4 (&shared)[kKeyTile / 8][kWarpSize],
                              float (&scores)[kKeyTile / 8][4]) const {
    float own[kOwnKeys / 8][4] = {};
    Score(tile, own);
#pragma unroll
    for (int n = 0; n < kOwnKeys / 8; ++n) {
      shared[Member() * kOwnKeys / 8 + n][lane_] = {own[n][0], own[n][1], own[n][2], own[n][3]};
    }
    __syncthreads();
#pragma unroll
    for (int n = 0; n < kKeyTile / 8; ++n) {
      const float4 four = shared[n][lane_];
      scores[n][0] = four.x;
      scores[n][1] = four.y;
      scores[n][2] = four.z;
      scores[n][3] = four.w;
    }
  }

  __device__ void Score(const KvTile<T, kHeadDim>& tile, float (&scores)[kOwnKeys / 8][4]) const {
    const int own_key = Member() * kOwnKeys + lane_ / 16 * 8 + lane_ % 8;
#pragma unroll
    for (int k = 0; k < kHeadDim / 16; ++k) {
#pragma unroll
      for (int n = 0; n < kOwnKeys / 8; n += 2) {
        uint32_t keys[4];
        LoadMatrices(keys, &tile.keys[own_key + n * 8][k * 16 + lane_ / 8 % 2 * 8]);
        Mma<T>(scores[n], fragments_[k], keys[0], keys[1]);
        Mma<T>(scores[n + 1], fragments_[k], keys[2], keys[3]);
      }
    }
  }

  // Turns query q's scores into weights, and rescales its sums to the new maximum.
  __device__ void Weigh(int q, int first_key, float (&scores)[kKeyTile / 8][4]) {
    const int own_key = first_key + lane_ % 4 * 2;
    const int begin = queries_[q].first_key - own_key;
    const int end = queries_[q].key_count - own_key;
    float maximum = segment_.maximum[q];
#pragma unroll
    for (int i = 0; i < kKeyTile / 4; ++i) {
      float& score = scores[i / 2][2 * q + i % 2];
      const int key = i / 2 * 8 + i % 2;
      score = key >= begin && key < end ? score * args_.log2_scale : -INFINITY;
      maximum = fmaxf(maximum, score);
    }
    maximum = fmaxf(maximum, __shfl_xor_sync(kAllLanes, maximum, 1));
    maximum = fmaxf(maximum, __shfl_xor_sync(kAllLanes, maximum, 2));

    const float reference = Reference(maximum);
    const float decay = Exp2(segment_.maximum[q] - reference);
    float total = segment_.total[q] * decay;
#pragma unroll
    for (int i = 0; i < kKeyTile / 4; ++i) {
      float& score = scores[i / 2][2 * q + i % 2];
      score = Exp2(score - reference);
      total += score;
    }
    segment_.maximum[q] = maximum;
    segment_.total[q] = total;
#pragma unroll
    for (int i = 0; i < kOwnColumns / 4; ++i) segment_.values[i / 2][2 * q + i % 2] *= decay;
  }

  __device__ void Accumulate(const KvTile<T, kHeadDim>& tile,
                             const float (&weights)[kKeyTile / 8][4]) {
#pragma unroll
    for (int k = 0; k < kKeyTile / 8; k += 2) {
      const float(&low)[4] = weights[k];
      const float(&high)[4] = weights[k + 1];
      const uint32_t a[4] = {PackPair<T>(low[0], low[1]), PackPair<T>(low[2], low[3]),
                             PackPair<T>(high[0], high[1]), PackPair<T>(high[2], high[3])};
#pragma unroll
      for (int n = 0; n < kOwnColumns / 8; n += 2) {
        uint32_t values[4];
        LoadMatricesTransposed(
            values, &tile.values[k * 8 + lane_ % 16][FirstColumn() + (n + lane_ / 16) * 8]);
        Mma<T>(segment_.values[n], a, values[0], values[1]);
        Mma<T>(segment_.values[n + 1], a, values[2], values[3]);
      }
    }
  }

  __device__ void FoldSegment(int q, float total) {
    const Fold fold(folded_.maximum[q], segment_.maximum[q]);
    folded_.maximum[q] = fold.maximum;
    folded_.total[q] = fold(folded_.total[q], total);
#pragma unroll
    for (int i = 0; i < kOwnColumns / 4; ++i) {
      float& value = folded_.values[i / 2][2 * q + i % 2];
      value = fold(value, segment_.values[i / 2][2 * q + i % 2]);
    }
  }

  __device__ void StorePartial(int q, int segment, float total) const {
    auto* pairs = reinterpret_cast<float2*>(
        PartialOf<kHeadDim>(args_, queries_[q].first_partial + segment, queries_[q].head));
#pragma unroll
    for (int n = 0; n < kOwnColumns / 8; ++n) {
      pairs[FirstColumn() / 2 + n * 4 + lane_ % 4] = {segment_.values[n][2 * q],
                                                      segment_.values[n][2 * q + 1]};
    }
    if (Member() == 0 && lane_ % 4 == 0) pairs[kHeadDim / 2] = {segment_.maximum[q], total};
  }

  const AttendArgs& args_;
  int lane_;
  Query queries_[2];
  // Whether any lane has a second query.
  bool has_second_;
  int most_keys_;
  uint32_t fragments_[kHeadDim / 16][4];
  // In `segment_` the total is still spread over the four lanes that share a query.
  Sums<kOwnColumns> segment_;
  Sums<kOwnColumns> folded_;
};

}  // namespace outrider
