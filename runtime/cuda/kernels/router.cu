// Chooses each row's experts, and lists the pairs by expert. Atomics decide the order of the lists,
// on which no result depends.
#include <climits>

#include "kernel_parts/launch.cuh"
#include "runtime/cuda/kernels/narrow_product.cuh"
#include "runtime/cuda/kernels/router.h"

namespace outrider {
namespace {

constexpr int kListingThreads = RouterArgs::kMostRelayedRows * kWarpSize;
constexpr int kChoosingWarps = 8;
constexpr uint32_t kSignBit = 1U << 31;

// In the order of the logits, with NaN last. 0 is before them all.
__device__ uint32_t RankOf(float logit) {
  const uint32_t bits = __float_as_uint(logit + 0.0F);
  return isnan(logit) ? UINT_MAX : (bits & kSignBit) != 0 ? ~bits : bits | kSignBit;
}

__device__ float LogitOf(uint32_t rank) {
  return __uint_as_float((rank & kSignBit) != 0 ? rank ^ kSignBit : ~rank);
}

// Few rows' logits go through the relay, as ranks. The kernel that chooses then has them as soon as
// they are written, which is a microsecond before this one has ended.
__host__ __device__ bool IsRelayed(const RouterArgs& args) {
  return args.in.rows <= RouterArgs::kMostRelayedRows;
}
__device__ volatile uint32_t* RelayOf(const RouterArgs& args, int row) {
  return args.relay + ptrdiff_t{row} * args.router.rows;
}

template <typename T, typename Tiling>
__global__ void __launch_bounds__(kNarrowThreads)
    RouterLogitsKernel(const __grid_constant__ RouterArgs args) {
  LetLaterKernelsStart();
  const auto emit = [&](int row, int output, float logit) {
    if (args.bias != nullptr && output < args.routing.all_experts) logit += args.bias[output];
    if (IsRelayed(args)) {
      RelayOf(args, row)[output] = RankOf(logit);
    } else {
      args.logits.Row<uint32_t>(row)[output] = RankOf(logit);
    }
  };
  MultiplyNarrow<T, Tiling>(args.in, args.router, blockIdx.x, [] { AwaitEarlierKernels(); }, emit);
}

// A lane's share of its warp's row. 0 stands for an output that the router lacks.
template <int kOwn>
struct Ranks {
  // Returns whether the row is complete.
  template <typename Word>
  __device__ bool Load(const RouterArgs& args, const Word* row) {
    const int experts = args.routing.all_experts;
    bool is_complete = true;
    const auto load = [&](int output, int end) {
      const uint32_t rank = output < end ? row[output] : 0;
      is_complete &= rank != 0 || output >= end;
      return rank;
    };
#pragma unroll
    for (int i = 0; i < kOwn; ++i)
      of_experts[i] = load(i * kWarpSize + threadIdx.x % kWarpSize, experts);
    of_shared = load(experts, args.router.rows);
    return __all_sync(kAllLanes, is_complete);
  }

  uint32_t of_experts[kOwn];
  uint32_t of_shared;
};

// A lane's part in its warp's row. Lane c has choice c.
struct Choice {
  // On this rank, or -1.
  int expert = -1;
  float logit = -INFINITY;
};

template <int kOwn>
__device__ Choice ChooseExperts(const RouterArgs& args, Ranks<kOwn> left, bool is_real) {
  const ExpertRouting& routing = args.routing;
  const int lane = threadIdx.x % kWarpSize;
  auto& ranks = left.of_experts;
  Choice own;
  auto& [expert, logit] = own;
#pragma unroll 1
  for (int choice = 0; choice < routing.choices; ++choice) {
    uint32_t best = 0;
    int best_expert = 0;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      best_expert = ranks[i] > best ? i * kWarpSize + lane : best_expert;
      best = max(best, ranks[i]);
    }
    const uint32_t highest = __reduce_max_sync(kAllLanes, best);
    const int chosen = __reduce_min_sync(kAllLanes, best == highest ? best_expert : INT_MAX);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) ranks[i] = i * kWarpSize + lane == chosen ? 0 : ranks[i];
    if (lane == choice) {
      expert = chosen - args.first_expert;
      logit = LogitOf(highest);
    }
  }
  if (!is_real || expert < 0 || expert >= routing.experts) expert = -1;
  return own;
}

template <int kOwn>
__device__ void WeighChoices(const RouterArgs& args, int row, const Ranks<kOwn>& ranks,
                             const Choice& own, bool is_real) {
  const ExpertRouting& routing = args.routing;
  const int lane = threadIdx.x % kWarpSize;
  const auto& [expert, logit] = own;
  const float highest = __shfl_sync(kAllLanes, logit, 0);
  const float weight = expf(logit - highest);
  float total = args.renormalize ? weight : 0;
  if (!args.renormalize) {
#pragma unroll
    for (const uint32_t rank : ranks.of_experts)
      total += rank != 0 ? expf(LogitOf(rank) - highest) : 0;
  }
  total = WarpSum(total);
  const bool is_here = expert >= 0;
  float* weights = args.weights + ptrdiff_t{row} * (routing.choices + 1);
  if (lane < routing.choices) {
    const float scale =
        is_here && args.scales != nullptr ? args.scales[expert + args.first_expert] : 1;
    weights[lane] = is_here ? weight / total * scale : 0;
    routing.pair_experts[row * routing.choices + lane] = expert;
  }
  const float shared_logit = args.weighs_shared && is_real ? LogitOf(ranks.of_shared) : -INFINITY;
  if (lane == 0) weights[routing.choices] = 1 / (1 + expf(-shared_logit));
}

// Of the one block that makes the lists.
struct ExpertCounts {
  __device__ void Clear() {
    for (int expert = threadIdx.x; expert < kMostExperts; expert += blockDim.x) pairs[expert] = 0;
    if (threadIdx.x == 0) tiles = experts = 0;
    __syncthreads();
  }

  // First how many each expert has, and then where its next one goes.
  int pairs[kMostExperts];
  int tiles;
  int experts;
};

// `for_each_pair` calls its argument with each of the thread's pairs that has an expert, and that.
template <typename ForEach>
__device__ void ListPairs(const RouterArgs& args, ExpertCounts& counts,
                          const ForEach& for_each_pair) {
  const ExpertRouting& routing = args.routing;
  const int tile_rows = routing.TileRows(args.logits.rows * routing.choices);
  for_each_pair([&](int /*pair*/, int expert) { atomicAdd(&counts.pairs[expert], 1); });
  __syncthreads();
  for (int expert = threadIdx.x; expert < routing.experts; expert += blockDim.x) {
    const int pairs = counts.pairs[expert];
    if (pairs == 0) continue;
    const int tiles = CeilDiv(pairs, tile_rows);
    const int first = atomicAdd(&counts.tiles, tiles);
    atomicAdd(&counts.experts, 1);
    counts.pairs[expert] = first * tile_rows;
    for (int tile = first; tile < first + tiles; ++tile) routing.tile_experts[tile] = expert;
    // From a multiple of four on, which the pairs then overwrite.
    auto* fours = reinterpret_cast<int4*>(routing.tile_pairs + ptrdiff_t{first} * tile_rows);
    for (int four = pairs / 4; four < tiles * tile_rows / 4; ++four) fours[four] = {-1, -1, -1, -1};
  }
  __syncthreads();
  for_each_pair([&](int pair, int expert) {
    routing.tile_pairs[atomicAdd(&counts.pairs[expert], 1)] = pair;
  });
  __syncthreads();
}

// The products start on the lists alone.
__device__ void PublishLists(const RouterArgs& args, const ExpertCounts& counts) {
  if (threadIdx.x != 0) return;
  asm volatile("st.release.gpu.global.s32 [%0], %1;" ::"l"(args.routing.tiles_and_one),
               "r"(counts.tiles + 1)
               : "memory");
  // Only so that it need not wait for a load: no other thread adds meanwhile.
  atomicAdd(args.read_share, counts.experts * args.share_of_expert);
}

// One block, with a warp for each row. Once a logit has come, all kernels before the router's
// product have ended.
template <int kOwn>
__global__ void __launch_bounds__(kListingThreads)
    RouteFewKernel(const __grid_constant__ RouterArgs args) {
  __shared__ ExpertCounts counts;
  LetLaterKernelsStart();
  const int row = threadIdx.x / kWarpSize;
  const bool exists = row < args.in.rows;
  const bool is_real = row < *args.real_rows;
  Ranks<kOwn> ranks = {};
  Choice own;
  // Fetching this code takes longer than running it. So while the logits are missing, it runs once
  // as if for padding, which writes nothing.
  int rehearses = __syncthreads_or(exists && !ranks.Load(args, RelayOf(args, row)));
#pragma unroll 1
  for (;; rehearses = false) {
    asm volatile("" : "+r"(rehearses));  // Or the compiler may make two copies of the code.
    counts.Clear();
    while (exists && !ranks.Load(args, RelayOf(args, row)) && !rehearses) {
    }
    own = ChooseExperts(args, ranks, is_real && !rehearses);
    ListPairs(args, counts, [&](const auto& visit) {
      if (own.expert >= 0) visit(row * args.routing.choices + threadIdx.x % kWarpSize, own.expert);
    });
    if (!rehearses) break;
  }
  PublishLists(args, counts);
  if (exists) WeighChoices(args, row, ranks, own, is_real);
#pragma unroll 1
  for (int i = threadIdx.x; i < args.in.rows * args.router.rows; i += blockDim.x) args.relay[i] = 0;
  AwaitEarlierKernels();
}

template <int kOwn>
__global__ void __launch_bounds__(kChoosingWarps* kWarpSize)
    ChooseExpertsKernel(const __grid_constant__ RouterArgs args) {
  LetLaterKernelsStart();
  const int row = blockIdx.x * kChoosingWarps + threadIdx.x / kWarpSize;
  const bool is_real = row < *args.real_rows;
  AwaitEarlierKernels();
  if (row >= args.logits.rows) return;
  Ranks<kOwn> ranks;
  ranks.Load(args, args.logits.Row<uint32_t>(row));
  WeighChoices(args, row, ranks, ChooseExperts(args, ranks, is_real), is_real);
}

__global__ void __launch_bounds__(kListingThreads)
    ListPairsKernel(const __grid_constant__ RouterArgs args) {
  constexpr int kLoadsAtOnce = 8;
  __shared__ ExpertCounts counts;
  LetLaterKernelsStart();
  counts.Clear();
  AwaitEarlierKernels();
  const int pairs = args.logits.rows * args.routing.choices;
  ListPairs(args, counts, [&](const auto& visit) {
#pragma unroll 1
    for (int first = threadIdx.x; first < pairs; first += kLoadsAtOnce * kListingThreads) {
      int experts[kLoadsAtOnce];
#pragma unroll
      for (int i = 0; i < kLoadsAtOnce; ++i) {
        const int pair = first + i * kListingThreads;
        experts[i] = pair < pairs ? args.routing.pair_experts[pair] : -1;
      }
#pragma unroll
      for (int i = 0; i < kLoadsAtOnce; ++i) {
        if (experts[i] >= 0) visit(first + i * kListingThreads, experts[i]);
      }
    }
  });
  PublishLists(args, counts);
}

template <int kOwn>
void LaunchRouterKernels(const CudaQueue& queue, const RouterArgs& args) {
  if constexpr (kOwn * kWarpSize < kMostExperts) {
    if (args.routing.all_experts > kOwn * kWarpSize)
      return LaunchRouterKernels<2 * kOwn>(queue, args);
  }
  const int rows = args.logits.rows;
  if (IsRelayed(args)) {
    return Launch(queue, "routing", RouteFewKernel<kOwn>,
                  {dim3(1), dim3(std::max(rows, kOwn) * kWarpSize)}, args);
  }
  Launch(queue, "choosing experts", ChooseExpertsKernel<kOwn>,
         {dim3(CeilDiv(rows, kChoosingWarps)), kChoosingWarps * kWarpSize}, args);
  Launch(queue, "listing experts' rows", ListPairsKernel, {dim3(1), kListingThreads}, args);
}

}  // namespace

void LaunchRouter(const CudaQueue& queue, const RouterArgs& args) {
  const auto multiply = [&]<typename Tiling>(Tiling) {
    WithElementType(args.in.type, [&]<typename T>(T) {
      Launch(queue, "the router's product", RouterLogitsKernel<T, Tiling>,
             {dim3(Tiling::Blocks(args.in.rows, args.router.rows)), kNarrowThreads}, args);
    });
  };
  if (args.in.rows <= kMostFewNarrowRows) {
    multiply(NarrowTiling<1, 1, 8>());
  } else {
    multiply(ManyNarrowRows());
  }
  LaunchRouterKernels<4>(queue, args);
}

}  // namespace outrider
