#pragma once

#include "runtime/cuda/kernels/kv_tile.cuh"
#include "runtime/cuda/kernels/query_sums.cuh"

namespace outrider {

inline constexpr int kAttendThreads = kAttendWarps * kWarpSize;

// What the warps of a team hand each other.
template <typename Head>
struct TeamExchange {
  // As operands, for each 16 keys.
  alignas(16) uint2 weights[Head::kKeyTile / 16][kWarpSize][2];
  float sums[kTileQuarters][2][kWarpSize];
  float highest[kAttendWarps][kSmallQueryTile];
};

// One warp's part in 16 queries against the keys of one piece of work. The whole block must make
// each call.
//
// When a block has fewer queries than warps for them, kTeam warps share the 16: each weighs some of
// a tile's keys, and then sums some of the values' columns. No sum changes its order, so the result
// is the same for every kTeam.
//
// Where the rows of a bundle part, each takes its own turn at the tensor cores, and reads its keys
// from the tile's lines in the order of its path.
template <typename Head, int kTeam>
class WarpAttention {
  using Operand = typename Head::Operand;
  static constexpr int kOwnKeys = Head::kKeyTile / kTeam;
  static constexpr int kOwnQuarters = kTileQuarters / kTeam;
  static constexpr int kOwnColumns = Head::kDim / kTeam;
  // Of the values in one load.
  static constexpr int kStepKeys = Head::kIsFp8 ? 32 : 16;
  static constexpr bool kTakesBundles = kTeam == kAttendWarps;
  using Scores = float[kOwnKeys / 8][4];

 public:
  __device__ WarpAttention(const AttendArgs& args, const AttentionWork& work, int kv_head,
                           TeamExchange<Head>* exchanges)
      : args_(args),
        lane_(threadIdx.x % kWarpSize),
        exchange_(exchanges[kTeam > 1 ? Team() : 0]),
        next_partial_(work.earlier_partials),
        stores_segments_(work.earlier_partials > 0 && work.key_begin % kKeySpan != 0),
        block_start_(work.block_start),
        query_count_(work.query_count) {
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      queries_[q] = Query::Of(args, work, kv_head, Team() * kSmallQueryTile + q * 8 + lane_ / 4);
      first_partials_[q] = args.rows[queries_[q].row].first_partial;
      own_keys_[q] = args.rows[queries_[q].row].own_keys;
    }
  }

  __device__ void LoadQueries() {
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      const auto* pairs =
          reinterpret_cast<const uint32_t*>(queries_[q].template Elements<Head>(args_)) + lane_ % 4;
#pragma unroll
      for (int i = 0; i < Head::kDim / 8; ++i)
        fragments_[i / 2][q + i % 2 * 2] =
            QueryOperand<Head>(pairs[ptrdiff_t{i} * 4], args_.query_scale);
    }
  }

  __device__ void WeighKeys(const KvTile<Head>& keys, int first_key) {
    Scores scores = {};
    if (RowsPartIn(first_key) && block_start_ - first_key < (Member() + 1) * kOwnKeys) {
      ScoreEachRow(keys, block_start_ - first_key, scores);
    } else {
      Score(keys, scores, [](int key) { return key; });
    }
    float highest[2];
    first_key += Member() * kOwnKeys;
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      const int key_count = queries_[q].key_count;
      if (kTeam > 1 || first_key + kOwnKeys > key_count ||
          first_key < FirstKey(key_count, args_.window))
        MaskScores(q, key_count, args_.window, first_key, scores);
      highest[q] = HighestScore(q, scores);
    }
    if constexpr (kTeam > 1) ShareHighest(highest);
    float decays[2];
    float sums[2][kOwnQuarters];
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      decays[q] = softmax_[q].Raise(highest[q], args_.log2_scale);
      softmax_[q].Weigh(q, args_.log2_scale, scores, sums[q]);
      if constexpr (kTeam == 1) softmax_[q].Add(sums[q]);
    }
    if constexpr (kTeam == 1) {
      PackWeights<Operand>(scores, weights_);
    } else {
      GiveWeights(scores, sums);
    }
    if (!opens_segment_) ScaleSums(decays[0], decays[1], values_);
    opens_segment_ = false;
  }

  // The block must have met at a barrier since WeighKeys.
  __device__ void AddValues(const KvTile<Head>& tile, int first_key) {
    if constexpr (kTeam > 1) TakeSums();
    if (RowsPartIn(first_key)) return AddValuesOfEachRow(tile, block_start_ - first_key);
    if constexpr (kTeam > 1) TakeWeights(0, weights_);
#pragma unroll
    for (int key = 0; key < Head::kKeyTile; key += kStepKeys)
      AddStep(tile, key + lane_ % kStepKeys, &weights_[key / 16]);
  }

  __device__ void EndSegment(bool ends_span, bool ends_work) {
    Total totals[2] = {softmax_[0].Take(), softmax_[1].Take()};
    if (has_earlier_segments_) EarlierSegments().FoldInto(totals, values_);
    has_earlier_segments_ = !ends_span && !ends_work && !stores_segments_;
    if (has_earlier_segments_) {
      EarlierSegments().Keep(totals, values_);
    } else {
      HandOn(totals, ends_span, ends_work);
    }
#pragma unroll
    for (int i = 0; i < kOwnColumns / 2; ++i) values_[i / 4][i % 4] = 0;
    opens_segment_ = true;
  }

 private:
  __device__ static int Team() { return threadIdx.x / kWarpSize / kTeam; }
  __device__ static int Member() { return threadIdx.x / kWarpSize % kTeam; }
  __device__ static int FirstColumn() { return Member() * kOwnColumns; }

  // Whether this is a bundle's last tile.
  __device__ bool RowsPartIn(int first_key) const {
    return kTakesBundles && static_cast<unsigned>(block_start_ - first_key) < Head::kKeyTile &&
           __any_sync(kAllLanes, (own_keys_[0] | own_keys_[1]) != 0);
  }

  // One row of a bundle.
  struct BundledRow {
    // Where the tile has its key number `key`. For one that it does not see, any line will do.
    __device__ int operator()(int key) const {
      if (key < fork || key - fork >= __popc(own_keys)) return key;
      uint32_t rest = own_keys;
#pragma unroll 1
      for (int skip = key - fork; skip > 0; --skip) rest &= rest - 1;
      return fork + __ffs(static_cast<int>(rest)) - 1;
    }

    // The tile's first key that not all rows share.
    int fork;
    uint32_t own_keys;
    // Whether each of the lane's queries is the row's.
    bool has[2];
  };

  template <typename Visit>
  __device__ void ForEachRow(int fork, const Visit& visit) const {
    const unsigned group = args_.heads / args_.kv.kv_heads;
#pragma unroll 1
    for (int first = 0; first < query_count_; first += group) {
      const unsigned place = lane_ / 4 - first;
      visit(
          BundledRow{fork,
                     __shfl_sync(kAllLanes, first < 8 ? own_keys_[0] : own_keys_[1], first % 8 * 4),
                     {place < group, place + 8 < group}});
    }
  }

  __device__ void ScoreEachRow(const KvTile<Head>& tile, int fork, Scores& scores) const {
    ForEachRow(fork, [&](const BundledRow& row) {
      Scores own = {};
      Score(tile, own, row);
#pragma unroll
      for (int i = 0; i < kOwnKeys / 2; ++i) {
        if (row.has[i % 4 / 2]) scores[i / 4][i % 4] = own[i / 4][i % 4];
      }
    });
  }

  // In another row's turn a query has weights of zero, which leave its sums as they are.
  __device__ void AddValuesOfEachRow(const KvTile<Head>& tile, int fork) {
    using Weights = uint32_t[kStepKeys / 16][4];
    const int end =
        fork + __reduce_max_sync(kAllLanes, max(__popc(own_keys_[0]), __popc(own_keys_[1])));
#pragma unroll 1
    for (int key = 0; key < end; key += kStepKeys) {
      Weights all;
      TakeWeights(key, all);
      if (key + kStepKeys <= fork) {
        AddStep(tile, key + lane_ % kStepKeys, all);
        continue;
      }
      ForEachRow(fork, [&](const BundledRow& row) {
        Weights own;
#pragma unroll
        for (int i = 0; i < kStepKeys / 4; ++i)
          own[i / 4][i % 4] = row.has[i % 2] ? all[i / 4][i % 4] : 0;
        AddStep(tile, row(key + lane_ % kStepKeys), own);
      });
    }
  }

  // For kStepKeys values, of which the lane names one line. A load brings 16 columns.
  __device__ void AddStep(const KvTile<Head>& tile, int line, const uint32_t (*weights)[4]) {
#pragma unroll
    for (int n = 0; n < kOwnColumns / 8; n += 2) {
      uint32_t values[4];
      if constexpr (Head::kIsFp8) {
        LoadMatricesTransposed(values, &tile.lines[line][FirstColumn() / 16 + n / 2]);
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
          const uint2 earlier = WidenValues(values[i]);
          const uint2 later = WidenValues(values[i + 1]);
          Mma<Operand>(values_[n], weights[i / 2], earlier.x, later.x);
          Mma<Operand>(values_[n + 1], weights[i / 2], earlier.y, later.y);
        }
      } else {
        LoadMatricesTransposed(values, &tile.lines[line][FirstColumn() / 8 + n + lane_ / 16]);
        Mma<Operand>(values_[n], weights[0], values[0], values[1]);
        Mma<Operand>(values_[n + 1], weights[0], values[2], values[3]);
      }
    }
  }

  // A load brings 64 bytes of 8 keys.
  template <typename LineOf>
  __device__ void Score(const KvTile<Head>& tile, Scores& scores, const LineOf& line_of) const {
    int lines[kOwnKeys / 8];
#pragma unroll
    for (int n = 0; n < kOwnKeys / 8; ++n)
      lines[n] = line_of(Member() * kOwnKeys + n * 8 + lane_ % 8);
#pragma unroll
    for (int piece = 0; piece < KvTile<Head>::kPieces; piece += 4) {
#pragma unroll
      for (int n = 0; n < kOwnKeys / 8; ++n) {
        uint32_t keys[4];
        LoadMatrices(keys, &tile.lines[lines[n]][piece + lane_ / 8]);
#pragma unroll
        for (int i = 0; i < 4; i += Head::kIsFp8 ? 1 : 2) {
          if constexpr (Head::kIsFp8) {
            const uint2 wide = WidenKeys(keys[i]);
            Mma<Operand>(scores[n], fragments_[piece + i], wide.x, wide.y);
          } else {
            Mma<Operand>(scores[n], fragments_[(piece + i) / 2], keys[i], keys[i + 1]);
          }
        }
      }
    }
  }

  __device__ void ShareHighest(float (&highest)[2]) {
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      if (lane_ % 4 == 0) exchange_.highest[Member()][q * 8 + lane_ / 4] = highest[q];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 2 * kTeam; ++i)
      highest[i % 2] = fmaxf(highest[i % 2], exchange_.highest[i / 2][i % 2 * 8 + lane_ / 4]);
  }

  __device__ void GiveWeights(const Scores& weights, const float (&sums)[2][kOwnQuarters]) {
#pragma unroll
    for (int n = 0; n < kOwnKeys / 8; ++n) {
      const int block = Member() * kOwnKeys / 8 + n;
      exchange_.weights[block / 2][lane_][block % 2] = PackWeights<Operand>(weights[n]);
    }
#pragma unroll
    for (int i = 0; i < 2 * kOwnQuarters; ++i)
      exchange_.sums[Member() * kOwnQuarters + i / 2][i % 2][lane_] = sums[i % 2][i / 2];
  }

  __device__ void TakeSums() {
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      const auto& sums = exchange_.sums;
      softmax_[q].Add({sums[0][q][lane_], sums[1][q][lane_], sums[2][q][lane_], sums[3][q][lane_]});
    }
  }

  template <int kSteps>
  __device__ void TakeWeights(int first_key, uint32_t (&weights)[kSteps][4]) const {
#pragma unroll
    for (int k = 0; k < kSteps; ++k) {
      const uint4 operand =
          *reinterpret_cast<const uint4*>(exchange_.weights[first_key / 16 + k][lane_]);
      memcpy(weights[k], &operand, sizeof(operand));
    }
  }

  __device__ decltype(auto) EarlierSegments() {
    if constexpr (kOwnColumns < kWarpColumns) {
      return (held_);
    } else {
      return StoredSums<kAttendThreads>(args_, kEarlierSegments);
    }
  }

  // Stores what PartialsOf counts, or at last the result.
  __device__ void HandOn(Total (&totals)[2], bool ends_span, bool ends_work) {
    const bool is_later_work = next_partial_ > 0;
    if (is_later_work || (next_partial_ == 0 && !ends_span)) {
      StorePartial(is_later_work ? next_partial_++ : has_earlier_spans_, totals, ends_span);
      stores_segments_ &= !ends_span;
      if (!has_earlier_spans_) return;
      totals[0] = totals[1] = {};
    }
    const StoredSums<kAttendThreads> spans(args_, kEarlierSpans);
    if (has_earlier_spans_) spans.FoldInto(totals, values_);
    if (!ends_work) {
      spans.Keep(totals, values_);
      has_earlier_spans_ = true;
    } else if (next_partial_ == 0) {
      StorePartial(0, totals, true);
    } else {
#pragma unroll
      for (int q = 0; q < 2; ++q)
        WriteResult<Head>(args_, queries_[q], q, FirstColumn(), totals[q], values_);
    }
  }

  // As each row's `index`th.
  __device__ void StorePartial(int index, const Total (&totals)[2], bool ends_span) const {
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      if (queries_[q].key_count == 0) continue;
      float* partial = PartialOf<Head::kDim>(args_, first_partials_[q] + index, queries_[q].head);
      auto* pairs = reinterpret_cast<float2*>(partial + FirstColumn()) + lane_ % 4;
#pragma unroll
      for (int n = 0; n < kOwnColumns / 8; ++n)
        pairs[ptrdiff_t{n} * 4] = {values_[n][2 * q], values_[n][2 * q + 1]};
      if (Member() == 0 && lane_ % 4 == 0)
        *reinterpret_cast<PartialEnd*>(partial + Head::kDim) = {totals[q], ends_span};
    }
  }

  const AttendArgs& args_;
  int lane_;
  TeamExchange<Head>& exchange_;
  // As AttentionWork::earlier_partials, which it follows once above 0.
  int next_partial_;
  bool stores_segments_;
  int block_start_;
  int query_count_;
  bool has_earlier_segments_ = false;
  bool has_earlier_spans_ = false;
  bool opens_segment_ = true;
  Query queries_[2];
  int first_partials_[2];
  uint32_t own_keys_[2];
  uint32_t fragments_[Head::kDim / 16][4];
  uint32_t weights_[Head::kKeyTile / 16][4];
  SegmentSoftmax softmax_[2];
  float values_[kOwnColumns / 8][4] = {};
  // Unused where the values leave no registers for it.
  HeldSums<kOwnColumns / 8> held_;
};

}  // namespace outrider
