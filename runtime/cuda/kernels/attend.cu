// Paged attention for every kind of row: prefill, decode and draft. Hopper has a faster kernel for
// long prompts.
//
// A query's arithmetic is fixed by its keys' positions alone. Its softmax runs over tiles and
// restarts at each segment. Segments and spans are folded by Fold, either here or, when the plan
// spreads them over blocks, by MergeKernel. Keys that a query does not see leave its sums exactly
// as they are.
#include <algorithm>

#include "runtime/cuda/kernels/attention.h"
#include "runtime/cuda/kernels/warp_attention.cuh"
#include "runtime/row_masks.h"

namespace outrider {
namespace {

constexpr int kShortPassRows = 16;
constexpr int kMergeWarps = 8;
// On each multiprocessor.
constexpr int kMergeBlocks = 3;

// A launch may leave the last tiles out.
template <typename Head>
struct AttendShared {
  TeamExchange<Head> exchanges[kAttendWarps / 2];
  KvTile<Head> tiles[kManyStages<Head>];

  static size_t Bytes(int stages) { return sizeof(exchanges) + stages * sizeof(tiles[0]); }
};

// A short pass is little but waits for tiles, of which shared memory holds too few. So the work's
// first segment is called to L2 while earlier kernels run.
template <typename Head>
__device__ void PrefetchSegment(const AttendArgs& args, const AttentionWork& work) {
  constexpr int kLineBytes = Head::kDim * sizeof(typename Head::Stored);
  const int key = work.key_begin + static_cast<int>(threadIdx.x) * kPageTokens;
  if (threadIdx.x >= Head::Segments().Longest() / kPageTokens || key >= work.key_end) return;
  const PageId page = args.kv.place.Find(args.pages[work.first_page + key / kPageTokens]);
  const int64_t line = args.kv.FirstLine(page, blockIdx.x % args.kv.kv_heads);
  PrefetchToL2(args.kv.place.data + line * kLineBytes, 2 * kPageTokens * kLineBytes,
               EarlyEviction());
}

// Does the track's work until its teams change. Returns the work that is then next, or 0.
template <int kTeam, typename Head>
__device__ __forceinline__ int AttendAsTeams(const AttendArgs& args, AttentionWork work, int stages,
                                             AttendShared<Head>& shared) {
  const int kv_head = blockIdx.x % args.kv.kv_heads;
  KvStream<Head, kTeam> stream(args, work, kv_head, shared.tiles, stages);
  for (;;) {
    WarpAttention<Head, kTeam> warp(args, work, kv_head, shared.exchanges);
    AwaitEarlierKernels();
    warp.LoadQueries();
#pragma unroll 1
    for (int key = work.key_begin; key < work.key_end;) {
      warp.WeighKeys(stream.Next(), key);
      warp.AddValues(stream.Next(), key);
      key = min(key + Head::kKeyTile, work.key_end);
      if (key == work.key_end || Head::Segments().OneBeginsAt(key))
        warp.EndSegment(key % kKeySpan == 0, key == work.key_end);
    }
    const int next = work.next;
    if (next == 0) return 0;
    work = args.work[next];
    if (TeamWarps(work) != kTeam) return next;
  }
}

template <typename Head>
__global__ void __launch_bounds__(kAttendThreads, 2)
    AttendKernel(const __grid_constant__ AttendArgs args, int stages) {
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<AttendShared<Head>*>(memory);
  LetLaterKernelsStart();
  constexpr int kSmallestTeam = kAttendWarps * kSmallQueryTile / QueryTile(Head::kDim);
  bool prefetches = args.out.rows <= kShortPassRows;
  for (int index = blockIdx.x / args.kv.kv_heads;;) {
    const AttentionWork work = args.work[index];
    // Idle blocks leave at once, which makes room for the next product.
    if (work.query_count == 0) break;
    if (prefetches) PrefetchSegment<Head>(args, work);
    prefetches = false;
    if (kSmallestTeam == 4 || TeamWarps(work) == 4) {
      index = AttendAsTeams<4>(args, work, stages, shared);
    } else if (kSmallestTeam == 2 || TeamWarps(work) == 2) {
      if constexpr (kSmallestTeam <= 2) index = AttendAsTeams<2>(args, work, stages, shared);
    } else if constexpr (kSmallestTeam == 1) {
      index = AttendAsTeams<1>(args, work, stages, shared);
    }
    if (index == 0) break;
    __syncthreads();  // The last tile may still be in use.
  }
  if (blockIdx.x == 0) AwaitEarlierKernels();
}

// A lane's part of the sums of one head.
template <int kOwn>
struct MergedSums {
  __device__ void Absorb(const Total& later_total, const float (&later)[kOwn]) {
    const Fold fold = total.Absorb(later_total);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) values[i] = fold(values[i], later[i]);
  }

  Total total;
  float values[kOwn] = {};
};

// For a warp. A batch of partials takes up to kBatchFloats of each lane's registers.
template <typename T, int kHeadDim, int kBatchFloats>
__device__ void MergeHead(const AttendArgs& args, int row, int head, int first_partial, int count) {
  constexpr int kOwn = kHeadDim / kWarpSize;
  constexpr int kBatch = kBatchFloats / std::max(kOwn, 4);
  const int element = threadIdx.x % kWarpSize * kOwn;
  MergedSums<kOwn> all;
  MergedSums<kOwn> span;
  // The fold is serial, but its loads need not be.
  for (int next = 0; next < count;) {
    Pack<float, kOwn> values[kBatch];
    PartialEnd ends[kBatch];
#pragma unroll
    for (int n = 0; n < kBatch; ++n) {
      const float* partial =
          PartialOf<kHeadDim>(args, first_partial + min(next + n, count - 1), head);
      values[n] = Pack<float, kOwn>::Load(partial + element);
      ends[n] = *reinterpret_cast<const PartialEnd*>(partial + kHeadDim);
    }
    // What follows the end of a span is loaded again. Until then it counts as having no keys.
    bool ended = false;
#pragma unroll
    for (int n = 0; n < kBatch; ++n) {
      span.Absorb(ended ? Total() : ends[n].total, values[n].values);
      next += !ended;
      ended |= ends[n].ends_span || next == count;
    }
    if (!ended) continue;
    all.Absorb(span.total, span.values);
    span = {};
  }

  const float scale = all.total.Normalizer(args, head);
  Pack<T, kOwn> result;
  if (args.query_stride == kHeadDim) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) result.Set(i, all.values[i] * scale);
  } else {
    const auto gate = Pack<T, kOwn>::Load(QueryOf<T>(args, row, head) + kHeadDim + element);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) result.Set(i, TimesSigmoid(all.values[i] * scale, gate.Get(i)));
  }
  result.Store(args.out.Row<T>(row) + int64_t{head} * kHeadDim + element);
}

// Warps take the heads of all rows in turn. Most of many rows have nothing to merge, so each lane
// looks at one.
template <typename T, int kHeadDim, int kWarps>
__global__ void __launch_bounds__(kWarps* kWarpSize, kWarps == 1 ? 1 : kMergeBlocks)
    MergeKernel(AttendArgs args) {
  LetLaterKernelsStart();
  const int count = args.out.rows * args.heads;
  const int warps = gridDim.x * kWarps;
#pragma unroll 1
  for (int first = blockIdx.x * kWarps + threadIdx.x / kWarpSize; first < count;
       first += kWarpSize * warps) {
    const int own = first + threadIdx.x % kWarpSize * warps;
    const AttentionRow row = own < count ? args.rows[own / args.heads] : AttentionRow();
    AwaitEarlierKernels();
#pragma unroll 1
    for (unsigned lanes = __ballot_sync(kAllLanes, row.partial_count > 0); lanes != 0;
         lanes &= lanes - 1) {
      const int lane = __ffs(static_cast<int>(lanes)) - 1;
      const int index = first + lane * warps;
      MergeHead<T, kHeadDim, kWarps == 1 ? 64 : 24>(
          args, index / args.heads, index % args.heads,
          __shfl_sync(kAllLanes, row.first_partial, lane),
          __shfl_sync(kAllLanes, row.partial_count, lane));
    }
  }
}

__global__ void SetPathsKernel(AttentionWork* work, int count, const uint64_t* masks,
                               int row_queries) {
  AwaitEarlierKernels();
  const int index = blockIdx.x * kAttendThreads + threadIdx.x;
  if (index >= count) return;
  const uint64_t mask = masks[work[index].first_query / row_queries];
  if (StandsInFor(mask, work[index].path)) work[index].path = mask;
}

}  // namespace

void LaunchSetPaths(const CudaQueue& queue, AttentionWork* work, int count, const uint64_t* masks,
                    int row_queries) {
  Launch(queue, "setting masks", SetPathsKernel,
         {dim3(CeilDiv(count, kAttendThreads)), kAttendThreads}, work, count, masks, row_queries);
}

AttendSetup SetUpAttend(const CudaQueue& queue, DType type, const KvLayer& kv) {
  AttendSetup setup = {{.wide = SetUpWideAttend(queue, type, kv)}};
  WithHeadType(type, kv, [&]<typename Head>(Head) {
    setup.stages = queue.is_hopper ? kManyStages<Head> : kFewStages<Head>;
    const auto kernel = AttendKernel<Head>;
    const size_t bytes = AttendShared<Head>::Bytes(setup.stages);
    CheckCuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
              "setting up attention");
    int resident = 0;
    CheckCuda(
        cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, kAttendThreads, bytes),
        "setting up attention");
    setup.blocks.narrow =
        std::min(std::min(resident, 2) * queue.multiprocessors, kMostAttendBlocks);
  });
  return setup;
}

void LaunchAttend(const CudaQueue& queue, const AttendArgs& args, const AttendSetup& setup) {
  WithHeadType(args.out.type, args.kv, [&]<typename Head>(Head) {
    const int blocks = setup.blocks.Tracks(args.kv.kv_heads) * args.kv.kv_heads;
    Launch(queue, "attention", AttendKernel<Head>,
           {dim3(blocks), kAttendThreads, AttendShared<Head>::Bytes(setup.stages)}, args,
           setup.stages);
    if (HasWideWork(setup.blocks, args.out.rows)) LaunchWideAttend(queue, args, setup.blocks.wide);
    using T = typename Head::Activation;
    const int heads = args.out.rows * args.heads;
    // With few rows, one warp to a block spreads the reading over more multiprocessors.
    if (args.out.rows <= kShortPassRows) {
      return Launch(queue, "merging attention", MergeKernel<T, Head::kDim, 1>,
                    {dim3(heads), kWarpSize}, args);
    }
    const int merge_blocks =
        std::min(CeilDiv(heads, kMergeWarps), kMergeBlocks * queue.multiprocessors);
    Launch(queue, "merging attention", MergeKernel<T, Head::kDim, kMergeWarps>,
           {dim3(merge_blocks), kMergeWarps * kWarpSize}, args);
  });
}

}  // namespace outrider
