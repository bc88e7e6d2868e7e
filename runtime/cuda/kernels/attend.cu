// Paged attention for every kind of row: prefill, decode and draft.
//
// A query's arithmetic is fixed by its keys' positions alone. Its softmax runs over tiles of 64
// keys and restarts at each segment of 256. Segments are folded left to right by Fold, either here
// in registers or, when the plan spreads them over blocks, by MergeKernel. A tile or segment that a
// query does not see multiplies its sums by exactly 1 and adds exactly 0.
#include <algorithm>

#include "runtime/cuda/kernels/attention.h"
#include "runtime/cuda/kernels/head_dims.cuh"
#include "runtime/cuda/kernels/tensor_core.cuh"

namespace outrider {
namespace {

constexpr int kWarpQueries = 16;
constexpr int kWarps = kQueryTile / kWarpQueries;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kMergeWarps = 8;

// Scores are in base 2. With no key seen yet the maximum is -infinity, and every weight must be 0.
__device__ float Reference(float maximum) { return maximum == -INFINITY ? 0 : maximum; }

// Joins the softmax sums of a later segment to those of all earlier ones.
struct Fold {
  __device__ Fold(float earlier_maximum, float later_maximum)
      : maximum(fmaxf(earlier_maximum, later_maximum)),
        earlier_weight(Exp2(earlier_maximum - Reference(maximum))),
        later_weight(Exp2(later_maximum - Reference(maximum))) {}
  __device__ float operator()(float earlier, float later) const {
    return fmaf(later, later_weight, earlier * earlier_weight);
  }

  float maximum;
  float earlier_weight;
  float later_weight;
};

__device__ float Normalizer(float total) { return 1 / total; }

__device__ int FirstKey(int key_count, int window) {
  return window > 0 ? max(0, key_count - window) : 0;
}

template <int kHeadDim>
__device__ float* PartialOf(const AttendArgs& args, int partial, int head) {
  return args.partials + (int64_t{partial} * args.heads + head) * PartialFloats(kHeadDim);
}

// Rows are padded by 16 bytes, so that ldmatrix meets no bank conflict.
template <typename T, int kHeadDim>
struct alignas(16) KvTile {
  T keys[kKeyTile][kHeadDim + 8];
  T values[kKeyTile][kHeadDim + 8];
};

// The KV entry that holds the key at `position` along the work's path.
__device__ int EntryOf(const AttentionWork& work, int position) {
  if (position < work.block_start) return position;
  uint64_t path = work.path;
  for (int skip = position - work.block_start; skip > 0; --skip) path &= path - 1;
  return work.block_start + __ffsll(static_cast<long long>(path)) - 1;
}

// Each warp fetches a quarter of a tile. Returns the pool index of the lane's key in it, or -1.
__device__ int LocateKey(const AttendArgs& args, const AttentionWork& work, int first_key) {
  constexpr int kWarpKeys = kKeyTile / kWarps;
  const int position = first_key + threadIdx.x / kWarpSize * kWarpKeys + threadIdx.x % kWarpKeys;
  if (position >= work.key_end) return -1;
  const int entry = EntryOf(work, position);
  return args.pages[work.first_page + entry / kPageTokens] * kPageTokens + entry % kPageTokens;
}

template <typename T, int kHeadDim>
__device__ void FetchTile(const KvLayer& kv, int kv_head, int pool_index,
                          KvTile<T, kHeadDim>& tile) {
  constexpr int kWarpKeys = kKeyTile / kWarps;
  constexpr int kLanesPerKey = kHeadDim / 8;
  const int lane = threadIdx.x % kWarpSize;
  const int element = lane % kLanesPerKey * 8;
  const int64_t own_offset = pool_index < 0 ? -1 : kv.KeyOffset(pool_index, kv_head);
#pragma unroll
  for (int first = 0; first < kWarpKeys; first += kWarpSize / kLanesPerKey) {
    const int key = first + lane / kLanesPerKey;
    const int64_t offset = __shfl_sync(kAllLanes, own_offset, key);
    const T* from = static_cast<const T*>(kv.data) + (offset < 0 ? 0 : offset) + element;
    const int row = threadIdx.x / kWarpSize * kWarpKeys + key;
    CopyAsync(&tile.keys[row][element], from, offset >= 0);
    CopyAsync(&tile.values[row][element], from + kPageTokens * kHeadDim, offset >= 0);
  }
}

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
template <int kHeadDim>
struct Sums {
  float maximum[2];
  float total[2];
  float values[kHeadDim / 8][4];

  __device__ void Reset() {
    *this = {};
    maximum[0] = maximum[1] = -INFINITY;
  }
};

// One warp's 16 queries against the keys of one piece of work.
template <typename T, int kHeadDim>
class WarpAttention {
 public:
  __device__ WarpAttention(const AttendArgs& args, const AttentionWork& work, int kv_head)
      : args_(args), lane_(threadIdx.x % kWarpSize) {
    // Rotated by block, so that blocks with a single busy warp use different tensor cores.
    const int first = (threadIdx.x / kWarpSize + blockIdx.x) % kWarps * kWarpQueries;
    const int group = args.heads / args.kv.kv_heads;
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
                                                            query.head * kHeadDim);
#pragma unroll
      for (int k = 0; k < kHeadDim / 16; ++k) {
        fragments_[k][q] = query.key_count > 0 ? pairs[k * 8 + lane_ % 4] : 0;
        fragments_[k][q + 2] = query.key_count > 0 ? pairs[k * 8 + 4 + lane_ % 4] : 0;
      }
    }
  }

  __device__ void AddTile(const KvTile<T, kHeadDim>& tile, int first_key) {
    if (first_key >= most_keys_) return;
    float scores[kKeyTile / 8][4] = {};
    Score(tile, scores);
    Weigh(0, first_key, scores);
    Weigh(1, first_key, scores);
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
      auto* pairs =
          reinterpret_cast<uint32_t*>(args_.out.Row<T>(query.row) + query.head * kHeadDim);
      const float scale = Normalizer(folded_.total[q]);
#pragma unroll
      for (int n = 0; n < kHeadDim / 8; ++n) {
        pairs[n * 4 + lane_ % 4] =
            PackPair<T>(folded_.values[n][2 * q] * scale, folded_.values[n][2 * q + 1] * scale);
      }
    }
  }

 private:
  __device__ void Score(const KvTile<T, kHeadDim>& tile, float (&scores)[kKeyTile / 8][4]) const {
#pragma unroll
    for (int k = 0; k < kHeadDim / 16; ++k) {
#pragma unroll
      for (int n = 0; n < kKeyTile / 8; n += 2) {
        uint32_t keys[4];
        LoadMatrices(keys,
                     &tile.keys[(n + lane_ / 16) * 8 + lane_ % 8][k * 16 + lane_ / 8 % 2 * 8]);
        Mma<T>(scores[n], fragments_[k], keys[0], keys[1]);
        Mma<T>(scores[n + 1], fragments_[k], keys[2], keys[3]);
      }
    }
  }

  // Turns query q's scores into weights, and rescales its sums to the new maximum.
  __device__ void Weigh(int q, int first_key, float (&scores)[kKeyTile / 8][4]) {
    // log2(e) / sqrt(head_dim)
    constexpr float kScale = kHeadDim == 64 ? 0.18033688011112042F : 0.12751743082459868F;
    const int own_key = first_key + lane_ % 4 * 2;
    const int begin = queries_[q].first_key - own_key;
    const int end = queries_[q].key_count - own_key;
    float maximum = segment_.maximum[q];
#pragma unroll
    for (int i = 0; i < kKeyTile / 4; ++i) {
      float& score = scores[i / 2][2 * q + i % 2];
      const int key = i / 2 * 8 + i % 2;
      score = key >= begin && key < end ? score * kScale : -INFINITY;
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
    for (int i = 0; i < kHeadDim / 4; ++i) segment_.values[i / 2][2 * q + i % 2] *= decay;
  }

  __device__ void Accumulate(const KvTile<T, kHeadDim>& tile,
                             const float (&weights)[kKeyTile / 8][4]) {
#pragma unroll
    for (int k = 0; k < kKeyTile / 16; ++k) {
      const float(&low)[4] = weights[2 * k];
      const float(&high)[4] = weights[2 * k + 1];
      const uint32_t a[4] = {PackPair<T>(low[0], low[1]), PackPair<T>(low[2], low[3]),
                             PackPair<T>(high[0], high[1]), PackPair<T>(high[2], high[3])};
#pragma unroll
      for (int n = 0; n < kHeadDim / 8; n += 2) {
        uint32_t values[4];
        LoadMatricesTransposed(values, &tile.values[k * 16 + lane_ % 16][(n + lane_ / 16) * 8]);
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
    for (int i = 0; i < kHeadDim / 4; ++i) {
      float& value = folded_.values[i / 2][2 * q + i % 2];
      value = fold(value, segment_.values[i / 2][2 * q + i % 2]);
    }
  }

  __device__ void StorePartial(int q, int segment, float total) const {
    auto* pairs = reinterpret_cast<float2*>(
        PartialOf<kHeadDim>(args_, queries_[q].first_partial + segment, queries_[q].head));
#pragma unroll
    for (int n = 0; n < kHeadDim / 8; ++n) {
      pairs[n * 4 + lane_ % 4] = {segment_.values[n][2 * q], segment_.values[n][2 * q + 1]};
    }
    if (lane_ % 4 == 0) pairs[kHeadDim / 2] = {segment_.maximum[q], total};
  }

  const AttendArgs& args_;
  int lane_;
  Query queries_[2];
  int most_keys_;
  uint32_t fragments_[kHeadDim / 16][4];
  // In `segment_` the total is still spread over the four lanes that share a query.
  Sums<kHeadDim> segment_;
  Sums<kHeadDim> folded_;
};

// While the warps work on one tile, the next is fetched and the one after it is located.
template <typename T, int kHeadDim>
__device__ void AttendWork(const AttendArgs& args, const AttentionWork& work, int kv_head,
                           KvTile<T, kHeadDim>* tiles) {
  const int window_begin = FirstKey(work.least_key_count, args.window) / kKeyTile * kKeyTile;
  const int begin = max(work.key_begin, window_begin);
  if (begin >= work.key_end) return;
  int pool_index = LocateKey(args, work, begin);
  WarpAttention<T, kHeadDim> warp(args, work, kv_head);

  // All that was read so far was uploaded before any kernel of this pass began.
  AwaitEarlierKernels();
  __syncthreads();  // The previous work's last tile may still be in use.
  FetchTile(args.kv, kv_head, pool_index, tiles[0]);
  pool_index = LocateKey(args, work, begin + kKeyTile);
  warp.LoadQueries();

  for (int key = begin, stage = 0; key < work.key_end; key += kKeyTile, stage ^= 1) {
    AwaitCopies();
    __syncthreads();
    const int next = key + kKeyTile;
    if (next < work.key_end) {
      FetchTile(args.kv, kv_head, pool_index, tiles[stage ^ 1]);
      pool_index = LocateKey(args, work, next + kKeyTile);
    }
    warp.AddTile(tiles[stage], key);
    if (next >= work.key_end || next % kKeySegment == 0) warp.EndSegment(key / kKeySegment);
  }
  warp.Finish();
}

// The grid is fixed, for graphs. Blocks deal the list out back and forth, which evens their loads.
template <typename T, int kHeadDim>
__global__ void __launch_bounds__(kThreads) AttendKernel(const __grid_constant__ AttendArgs args) {
  extern __shared__ uint4 shared[];
  const int kv_heads = args.kv.kv_heads;
  const int count = args.work[-1].query_count * kv_heads;
  for (int first = 0, round = 0; first < count; first += gridDim.x, ++round) {
    const int index = first + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
    if (index >= count) continue;
    const AttentionWork work = args.work[index / kv_heads];
    AttendWork(args, work, index % kv_heads, reinterpret_cast<KvTile<T, kHeadDim>*>(shared));
  }
  AwaitEarlierKernels();
}

// A warp for each head of each row.
template <typename T, int kHeadDim>
__global__ void __launch_bounds__(kMergeWarps* kWarpSize) MergeKernel(AttendArgs args) {
  constexpr int kOwn = kHeadDim / kWarpSize;
  const AttentionRow row = args.rows[blockIdx.x];
  const int head = blockIdx.y * kMergeWarps + threadIdx.x / kWarpSize;
  const int element = threadIdx.x % kWarpSize * kOwn;
  AwaitEarlierKernels();
  if (row.first_partial < 0 || head >= args.heads) return;

  float maximum = -INFINITY;
  float total = 0;
  float values[kOwn] = {};
  const int end = CeilDiv(row.key_count, kKeySegment);
#pragma unroll 8
  for (int segment = FirstKey(row.key_count, args.window) / kKeySegment; segment < end; ++segment) {
    const float* partial = PartialOf<kHeadDim>(args, row.first_partial + segment, head);
    const auto later = Pack<float, kOwn>::Load(partial + element);
    const auto maximum_and_total = Pack<float, 2>::Load(partial + kHeadDim);
    const Fold fold(maximum, maximum_and_total.Get(0));
    maximum = fold.maximum;
    total = fold(total, maximum_and_total.Get(1));
#pragma unroll
    for (int i = 0; i < kOwn; ++i) values[i] = fold(values[i], later.Get(i));
  }

  const float scale = Normalizer(total);
  Pack<T, kOwn> result;
#pragma unroll
  for (int i = 0; i < kOwn; ++i) result.Set(i, values[i] * scale);
  result.Store(args.out.Row<T>(blockIdx.x) + head * kHeadDim + element);
}

template <typename T, int kHeadDim>
constexpr size_t kSharedBytes = 2 * sizeof(KvTile<T, kHeadDim>);

}  // namespace

int SetUpAttend(const CudaQueue& queue, DType type, int head_dim) {
  int resident = 0;
  WithHeadType(type, head_dim, [&]<typename T, typename Dim>(T, Dim) {
    const auto kernel = AttendKernel<T, Dim::value>;
    constexpr size_t kBytes = kSharedBytes<T, Dim::value>;
    CheckCuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes),
              "setting up attention");
    CheckCuda(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, kThreads, kBytes),
              "setting up attention");
  });
  return std::max(resident, 1) * queue.multiprocessors;
}

void LaunchAttend(const CudaQueue& queue, const AttendArgs& args, int blocks) {
  WithHeadType(args.out.type, args.kv.head_dim, [&]<typename T, typename Dim>(T, Dim) {
    Launch(queue, "attention", AttendKernel<T, Dim::value>,
           {dim3(blocks), kThreads, kSharedBytes<T, Dim::value>}, args);
    Launch(queue, "merging attention", MergeKernel<T, Dim::value>,
           {dim3(args.out.rows, CeilDiv(args.heads, kMergeWarps)), kMergeWarps * kWarpSize}, args);
  });
}

}  // namespace outrider
