// Paged attention for every kind of row: prefill, decode and draft. Hopper has a faster kernel for
// long prompts.
//
// A query's arithmetic is fixed by its keys' positions alone. Its softmax runs over tiles of 64
// keys and restarts at each segment of 256. Segments are folded left to right by Fold, either here
// in registers or, when the plan spreads them over blocks, by MergeKernel. A tile or segment that a
// query does not see multiplies its sums by exactly 1 and adds exactly 0.
#include <algorithm>
#include <string>

#include "runtime/cuda/kernels/attention.h"
#include "runtime/cuda/kernels/warp_attention.cuh"
#include "runtime/row_masks.h"

namespace outrider {
namespace {

constexpr int kThreads = kAttendWarps * kWarpSize;
constexpr int kMergeWarps = 8;
constexpr int kMergeBatch = 12;

// A launch may leave the last tile out.
template <typename Head>
struct AttendShared {
  ScoreExchange exchange;
  KvTile<Head> tiles[3];

  static size_t Bytes(int stages) { return sizeof(exchange) + stages * sizeof(tiles[0]); }
};

// While the warps work on one tile, the next stages - 1 are fetched and the one after is located.
template <int kTeam, typename Head>
__device__ void AttendWork(const AttendArgs& args, const AttentionWork& work, int kv_head,
                           int stages, AttendShared<Head>& shared) {
  const int begin = FirstTile(work, args.window);
  if (begin >= work.key_end) return;
  int pool_index = LocateKey(args, work, begin);
  int next_pool_index = LocateKey(args, work, begin + kKeyTile);
  WarpAttention<Head, kTeam> warp(args, work, kv_head);
  const auto stage_after = [stages](int stage) { return stage + 1 == stages ? 0 : stage + 1; };
  int fetch_key = begin;
  int fetch_stage = 0;
  const auto fetch = [&] {
    if (fetch_key < work.key_end) {
      if (fetch_key + kKeyTile > work.settled_keys) AwaitEarlierKernels();
      FetchTile<(kTeam > 1)>(args.kv, kv_head, pool_index, shared.tiles[fetch_stage]);
    }
    CommitCopies();
    fetch_key += kKeyTile;
    fetch_stage = stage_after(fetch_stage);
    pool_index = next_pool_index;
    next_pool_index = LocateKey(args, work, fetch_key + kKeyTile);
  };

  // The plan was uploaded before any kernel of this pass began, so reading it needed no wait.
  __syncthreads();  // The previous work's last tile may still be in use.
  // The first rounds only fetch. One loop for both keeps the code short.
  for (int key = begin - (stages - 1) * kKeyTile, stage = 1; key < work.key_end;
       key += kKeyTile, stage = stage_after(stage)) {
    if (key == begin) {
      AwaitEarlierKernels();
      warp.LoadQueries();
    }
    if (key >= begin) {
      if (stages == 3) {
        AwaitCopies<1>();
      } else {
        AwaitCopies<0>();
      }
      __syncthreads();
    }
    fetch();
    if (key < begin) continue;
    warp.AddTile(shared.tiles[stage], key, shared.exchange);
    const int next = key + kKeyTile;
    if (next >= work.key_end || next % kKeySegment == 0) warp.EndSegment(key / kKeySegment);
  }
  warp.Finish();
}

template <typename Head>
__global__ void __launch_bounds__(kThreads, Head::kDim == 64 ? 3 : 2)
    AttendKernel(const __grid_constant__ AttendArgs args, int stages) {
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<AttendShared<Head>*>(memory);
  LetLaterKernelsStart();
  DealWork(args.work, args.work[-1].query_count, args.kv.kv_heads,
           [&](const AttentionWork& work, int kv_head) {
             if (work.query_count <= kSmallQueryTile) {
               AttendWork<4>(args, work, kv_head, stages, shared);
             } else if (work.query_count <= 2 * kSmallQueryTile) {
               AttendWork<2>(args, work, kv_head, stages, shared);
             } else if constexpr (QueryTile(Head::kDim) > 2 * kSmallQueryTile) {
               AttendWork<1>(args, work, kv_head, stages, shared);
             }
           });
  // Idle blocks leave at once, which makes room for the next product.
  if (blockIdx.x == 0) AwaitEarlierKernels();
}

// For a warp.
template <typename T, int kHeadDim>
__device__ void MergeHead(const AttendArgs& args, const AttentionRow& row, int head) {
  constexpr int kOwn = kHeadDim / kWarpSize;
  const int element = threadIdx.x % kWarpSize * kOwn;
  float maximum = -INFINITY;
  float total = 0;
  float values[kOwn] = {};
  const int end = CeilDiv(row.key_count, kKeySegment);
  // The fold is serial, but its loads need not be.
  for (int first = FirstKey(row.key_count, args.window) / kKeySegment; first < end;
       first += kMergeBatch) {
    Pack<float, kOwn> later[kMergeBatch];
    Pack<float, 2> maximum_and_total[kMergeBatch];
#pragma unroll
    for (int n = 0; n < kMergeBatch; ++n) {
      const float* partial =
          PartialOf<kHeadDim>(args, row.first_partial + min(first + n, end - 1), head);
      later[n] = Pack<float, kOwn>::Load(partial + element);
      maximum_and_total[n] = Pack<float, 2>::Load(partial + kHeadDim);
    }
#pragma unroll
    for (int n = 0; n < kMergeBatch; ++n) {
      const Fold fold(maximum, maximum_and_total[n].Get(0));
      if (first + n >= end) continue;
      maximum = fold.maximum;
      total = fold(total, maximum_and_total[n].Get(1));
#pragma unroll
      for (int i = 0; i < kOwn; ++i) values[i] = fold(values[i], later[n].Get(i));
    }
  }

  const float scale = Normalizer(total, args.value_scale);
  Pack<T, kOwn> result;
#pragma unroll
  for (int i = 0; i < kOwn; ++i) result.Set(i, values[i] * scale);
  result.Store(args.out.Row<T>(blockIdx.x) + int64_t{head} * kHeadDim + element);
}

// A row's warps share its heads out.
template <typename T, int kHeadDim>
__global__ void __launch_bounds__(kMergeWarps* kWarpSize) MergeKernel(AttendArgs args) {
  LetLaterKernelsStart();
  const AttentionRow row = args.rows[blockIdx.x];
  AwaitEarlierKernels();
  if (row.first_partial < 0) return;
#pragma unroll 1
  for (int head = (blockIdx.y * blockDim.x + threadIdx.x) / kWarpSize; head < args.heads;
       head += gridDim.y * blockDim.x / kWarpSize) {
    MergeHead<T, kHeadDim>(args, row, head);
  }
}

__global__ void SetPathsKernel(AttentionWork* work, int count, const uint64_t* masks,
                               int row_queries) {
  AwaitEarlierKernels();
  const int index = blockIdx.x * kThreads + threadIdx.x;
  if (index >= count) return;
  const uint64_t mask = masks[work[index].first_query / row_queries];
  if (StandsInFor(mask, work[index].path)) work[index].path = mask;
}

}  // namespace

void LaunchSetPaths(const CudaQueue& queue, AttentionWork* work, int count, const uint64_t* masks,
                    int row_queries) {
  Launch(queue, "setting masks", SetPathsKernel, {dim3(CeilDiv(count, kThreads)), kThreads}, work,
         count, masks, row_queries);
}

AttendSetup SetUpAttend(const CudaQueue& queue, DType type, const KvLayer& kv) {
  int most_bytes = 0;
  int ordinal = 0;
  CheckCuda(cudaGetDevice(&ordinal), "finding the GPU");
  CheckCuda(cudaDeviceGetAttribute(&most_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, ordinal),
            "setting up attention");
  AttendSetup best = {};
  WithHeadType(type, kv, [&]<typename Head>(Head) {
    const auto kernel = AttendKernel<Head>;
    CheckCuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most_bytes),
              "setting up attention");
    // A third stage is taken if it costs no block its place.
    for (const int stages : {2, 3}) {
      const size_t bytes = AttendShared<Head>::Bytes(stages);
      if (bytes > static_cast<size_t>(most_bytes)) continue;
      int resident = 0;
      CheckCuda(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, kThreads, bytes),
                "setting up attention");
      const int blocks = resident * queue.multiprocessors;
      if (blocks >= best.blocks.narrow) best = {{blocks}, stages};
    }
  });
  if (best.blocks.narrow == 0) {
    throw Error("this GPU has too little shared memory for a head_dim of " +
                std::to_string(kv.head_dim));
  }
  if (queue.is_hopper && kv.head_dim <= kWidestWideHead) best.blocks.wide = queue.multiprocessors;
  return best;
}

void LaunchAttend(const CudaQueue& queue, const AttendArgs& args, const AttendSetup& setup) {
  WithHeadType(args.out.type, args.kv, [&]<typename Head>(Head) {
    Launch(queue, "attention", AttendKernel<Head>,
           {dim3(setup.blocks.narrow), kThreads, AttendShared<Head>::Bytes(setup.stages)}, args,
           setup.stages);
    if (HasWideWork(setup.blocks, args.out.rows)) LaunchWideAttend(queue, args);
    // With few rows, one warp to a block spreads the reading over more multiprocessors.
    const int warps = args.out.rows <= 16 ? 1 : kMergeWarps;
    // With many, most have nothing to merge, and their blocks only cost their launch.
    const int row_blocks = args.out.rows > 256 ? 1 : CeilDiv(args.heads, warps);
    Launch(queue, "merging attention", MergeKernel<typename Head::Activation, Head::kDim>,
           {dim3(args.out.rows, row_blocks), dim3(warps * kWarpSize)}, args);
  });
}

}  // namespace outrider
