#pragma once

#include "runtime/cuda/kernels/kv_tile.cuh"
#include "runtime/cuda/kernels/query_sums.cuh"

namespace outrider {

// Where the warps of a team hand each other their scores. There are at most two teams.
using ScoreExchange = float4[2][kKeyTile / 8][kWarpSize];

// One warp's part in 16 queries against the keys of one piece of work.
//
// When a block has fewer queries than warps for them, kTeam warps share the 16: each scores some of
// a tile's keys, and then sums some of the values' columns. No sum is split, so the result is the
// same for every kTeam.
template <typename Head, int kTeam>
class WarpAttention {
  using T = typename Head::Activation;
  using Operand = typename Head::Operand;
  static constexpr int kOwnKeys = kKeyTile / kTeam;
  static constexpr int kOwnColumns = Head::kDim / kTeam;

 public:
  __device__ WarpAttention(const AttendArgs& args, const AttentionWork& work, int kv_head)
      : args_(args), lane_(threadIdx.x % kWarpSize) {
    const int first = Team() * kSmallQueryTile;
    has_second_ = first + 8 < work.query_count;
#pragma unroll
    for (int q = 0; q < 2; ++q)
      queries_[q] = Query::Of(args, work, kv_head, first + q * 8 + lane_ / 4);
    most_keys_ = __reduce_max_sync(kAllLanes, max(queries_[0].key_count, queries_[1].key_count));
  }

  __device__ void LoadQueries() {
#pragma unroll
    for (int q = 0; q < 2; ++q) queries_[q].template Load<T, Operand>(args_.queries, q, fragments_);
  }

  // The whole block must call it.
  __device__ void AddTile(const KvTile<Head>& tile, int first_key, ScoreExchange& exchange) {
    TileScores scores = {};
    if constexpr (kTeam > 1) {
      ScoreAsTeam(tile, exchange[Team()], scores);
    } else if (first_key < most_keys_) {
      Score(tile, scores);
    }
    if (first_key >= most_keys_) return;
    Weigh(0, first_key, scores);
    if (kTeam == 1 || has_second_) Weigh(1, first_key, scores);
    TileWeights weights;
    PackWeights<Operand>(scores, weights);
    Accumulate(tile, weights);
  }

  __device__ void EndSegment(int segment) {
    if (segment * kKeySegment >= most_keys_) return;
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      const float2 totals = segment_.TakeTotals(q);
      if (queries_[q].first_partial < 0) {
        folded_.FoldAll(q, totals, segment_);
      } else if (segment * kKeySegment < queries_[q].key_count) {
        StorePartial(q, segment, totals);
      }
    }
    segment_ = {};
  }

  __device__ void Finish() {
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      const Query& query = queries_[q];
      if (query.key_count == 0 || query.first_partial >= 0) continue;
      folded_.Write(q, args_.value_scale,
                    args_.out.Row<T>(query.row) + int64_t{query.head} * Head::kDim + FirstColumn());
    }
  }

 private:
  __device__ static int Team() { return threadIdx.x / kWarpSize / kTeam; }
  __device__ static int Member() { return threadIdx.x / kWarpSize % kTeam; }
  __device__ static int FirstColumn() { return Member() * kOwnColumns; }

  __device__ void ScoreAsTeam(const KvTile<Head>& tile, float4 (&shared)[kKeyTile / 8][kWarpSize],
                              TileScores& scores) const {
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

  // A load brings 32 bytes of 16 keys.
  __device__ void Score(const KvTile<Head>& tile, float (&scores)[kOwnKeys / 8][4]) const {
    constexpr int kPiece = KvTile<Head>::kPiece;
    const int own_key = Member() * kOwnKeys + lane_ / 16 * 8 + lane_ % 8;
#pragma unroll
    for (int k = 0; k < Head::kDim / 16; k += kPiece / 8) {
#pragma unroll
      for (int n = 0; n < kOwnKeys / 8; n += 2) {
        uint32_t keys[4];
        LoadMatrices(keys, &tile.keys[own_key + n * 8][k * 16 + lane_ / 8 % 2 * kPiece]);
        if constexpr (Head::kIsFp8) {
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const uint2 wide = WidenKeys(keys[i % 2 * 2 + i / 2]);
            Mma<Operand>(scores[n + i % 2], fragments_[k + i / 2], wide.x, wide.y);
          }
        } else {
          Mma<Operand>(scores[n], fragments_[k], keys[0], keys[1]);
          Mma<Operand>(scores[n + 1], fragments_[k], keys[2], keys[3]);
        }
      }
    }
  }

  __device__ void Weigh(int q, int first_key, TileScores& scores) {
    MaskScores(q, queries_[q].first_key - first_key, queries_[q].key_count - first_key, scores);
    const float decay = segment_.Raise(q, scores, args_.log2_scale);
#pragma unroll
    for (auto& column : scores) segment_.Weigh(q, column);
#pragma unroll
    for (int n = 0; n < kOwnColumns / 8; ++n) segment_.Decay(q, n, decay);
  }

  // A load brings 16 columns: of 16 values, or in FP8, of 32.
  __device__ void Accumulate(const KvTile<Head>& tile, const TileWeights& weights) {
#pragma unroll
    for (int k = 0; k < kKeyTile / 16; k += Head::kIsFp8 ? 2 : 1) {
#pragma unroll
      for (int n = 0; n < kOwnColumns / 8; n += 2) {
        uint32_t values[4];
        if constexpr (Head::kIsFp8) {
          LoadMatricesTransposed(values, &tile.values[k * 16 + lane_][FirstColumn() + n * 8]);
#pragma unroll
          for (int i = 0; i < 4; i += 2) {
            const uint2 earlier = WidenValues(values[i]);
            const uint2 later = WidenValues(values[i + 1]);
            Mma<Operand>(segment_.values[n], weights[k + i / 2], earlier.x, later.x);
            Mma<Operand>(segment_.values[n + 1], weights[k + i / 2], earlier.y, later.y);
          }
        } else {
          LoadMatricesTransposed(
              values, &tile.values[k * 16 + lane_ % 16][FirstColumn() + (n + lane_ / 16) * 8]);
          Mma<Operand>(segment_.values[n], weights[k], values[0], values[1]);
          Mma<Operand>(segment_.values[n + 1], weights[k], values[2], values[3]);
        }
      }
    }
  }

  __device__ void StorePartial(int q, int segment, float2 totals) const {
    auto* pairs = reinterpret_cast<float2*>(
        PartialOf<Head::kDim>(args_, queries_[q].first_partial + segment, queries_[q].head));
#pragma unroll
    for (int n = 0; n < kOwnColumns / 8; ++n) {
      pairs[FirstColumn() / 2 + n * 4 + lane_ % 4] = {segment_.values[n][2 * q],
                                                      segment_.values[n][2 * q + 1]};
    }
    if (Member() == 0 && lane_ % 4 == 0) pairs[Head::kDim / 2] = totals;
  }

  const AttendArgs& args_;
  int lane_;
  Query queries_[2];
  // Whether any lane has a second query.
  bool has_second_;
  int most_keys_;
  uint32_t fragments_[Head::kDim / 16][4];
  QuerySums<kOwnColumns> segment_;
  QuerySums<kOwnColumns> folded_;
};

}  // namespace outrider
