// Chooses each row's experts, and lists the pairs by expert. Atomics decide the order of the lists,
// on which no result depends.
#include <climits>

#include "kernel_parts/launch.cuh"
#include "runtime/cuda/kernels/narrow_product.cuh"
#include "runtime/cuda/kernels/router.h"

namespace outrider {
namespace {

constexpr int kListingThreads = 1024;
constexpr int kChoosingWarps = 8;
constexpr uint32_t kSignBit = 1U << 31;

template <typename T, typename Tiling>
__global__ void __launch_bounds__(kNarrowThreads)
    NarrowProductKernel(const __grid_constant__ Matrix weights, const __grid_constant__ Matrix in,
                        Matrix out) {
  LetLaterKernelsStart();
  MultiplyNarrow<T, Tiling>(
      in, weights, blockIdx.x, [] { AwaitEarlierKernels(); },
      [&](int row, int output, float sum) { out.Row<float>(row)[output] = sum; });
}

// In the order of the logits, with NaN last. 0 is before them all.
__device__ uint32_t RankOf(float logit) {
  const uint32_t bits = __float_as_uint(logit + 0.0F);
  return isnan(logit) ? UINT_MAX : (bits & kSignBit) != 0 ? ~bits : bits | kSignBit;
}

__device__ float LogitOf(uint32_t rank) {
  return __uint_as_float((rank & kSignBit) != 0 ? rank ^ kSignBit : ~rank);
}

// A lane's part in its warp's row. Lane c has choice c.
template <int kOwn>
struct Choices {
  // On this rank, or -1.
  int expert = -1;
  float logit = -INFINITY;
  float shared_logit = -INFINITY;
  // Its share of all experts'.
  float own_logits[kOwn] = {};
};

template <int kOwn>
__device__ Choices<kOwn> ChooseExperts(const RouterArgs& args, int row, bool is_real) {
  const ExpertRouting& routing = args.routing;
  const int lane = threadIdx.x % kWarpSize;
  const float* logits = args.logits.Row<float>(row);
  Choices<kOwn> choices;
  auto& [expert, logit, shared_logit, own_logits] = choices;
  uint32_t ranks[kOwn];
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    const bool exists = i * kWarpSize + lane < routing.all_experts;
    own_logits[i] = exists ? logits[i * kWarpSize + lane] : -INFINITY;
    if (exists && args.bias != nullptr) own_logits[i] += args.bias[i * kWarpSize + lane];
    ranks[i] = exists ? RankOf(own_logits[i]) : 0;
  }
  if (args.weighs_shared && is_real) shared_logit = logits[routing.all_experts];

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
  return choices;
}

template <int kOwn>
__device__ void WeighChoices(const RouterArgs& args, int row, const Choices<kOwn>& choices) {
  const ExpertRouting& routing = args.routing;
  const int lane = threadIdx.x % kWarpSize;
  const auto& [expert, logit, shared_logit, own_logits] = choices;
  const float highest = __shfl_sync(kAllLanes, logit, 0);
  const float weight = expf(logit - highest);
  float total = args.renormalize ? weight : 0;
  if (!args.renormalize) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) total += expf(own_logits[i] - highest);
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
  if (threadIdx.x != 0) return;
  asm volatile("st.release.gpu.global.s32 [%0], %1;" ::"l"(routing.tiles_and_one),
               "r"(counts.tiles + 1)
               : "memory");
  // Only so that it need not wait for a load: no other thread adds meanwhile.
  atomicAdd(args.read_share, counts.experts * args.share_of_expert);
}

// One block, with a warp for each row.
template <int kOwn>
__global__ void __launch_bounds__(kListingThreads)
    RouteFewKernel(const __grid_constant__ RouterArgs args) {
  __shared__ ExpertCounts counts;
  LetLaterKernelsStart();
  const int row = threadIdx.x / kWarpSize;
  const bool is_real = row < *args.real_rows;
  counts.Clear();
  AwaitEarlierKernels();
  const bool exists = row < args.logits.rows;
  const Choices<kOwn> own = exists ? ChooseExperts<kOwn>(args, row, is_real) : Choices<kOwn>();
  // The products start on the lists alone.
  ListPairs(args, counts, [&](const auto& visit) {
    if (own.expert >= 0) visit(row * args.routing.choices + threadIdx.x % kWarpSize, own.expert);
  });
  if (exists) WeighChoices(args, row, own);
}

template <int kOwn>
__global__ void __launch_bounds__(kChoosingWarps* kWarpSize)
    ChooseExpertsKernel(const __grid_constant__ RouterArgs args) {
  LetLaterKernelsStart();
  const int row = blockIdx.x * kChoosingWarps + threadIdx.x / kWarpSize;
  const bool is_real = row < *args.real_rows;
  AwaitEarlierKernels();
  if (row < args.logits.rows) WeighChoices(args, row, ChooseExperts<kOwn>(args, row, is_real));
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
}

template <int kOwn>
void LaunchRouterKernels(const CudaQueue& queue, const RouterArgs& args) {
  if constexpr (kOwn * kWarpSize < kMostExperts) {
    if (args.routing.all_experts > kOwn * kWarpSize)
      return LaunchRouterKernels<2 * kOwn>(queue, args);
  }
  const int rows = args.logits.rows;
  if (rows * kWarpSize <= kListingThreads) {
    return Launch(queue, "routing", RouteFewKernel<kOwn>,
                  {dim3(1), dim3(std::max(rows, kOwn) * kWarpSize)}, args);
  }
  Launch(queue, "choosing experts", ChooseExpertsKernel<kOwn>,
         {dim3(CeilDiv(rows, kChoosingWarps)), kChoosingWarps * kWarpSize}, args);
  Launch(queue, "listing experts' rows", ListPairsKernel, {dim3(1), kListingThreads}, args);
}

}  // namespace

void LaunchNarrowProduct(const CudaQueue& queue, const Matrix& weights, const Matrix& in,
                         const Matrix& out) {
  const auto launch = [&]<typename Tiling>(Tiling) {
    WithElementType(in.type, [&]<typename T>(T) {
      Launch(queue, "a narrow product", NarrowProductKernel<T, Tiling>,
             {dim3(Tiling::Blocks(in.rows, weights.rows)), kNarrowThreads}, weights, in, out);
    });
  };
  if (in.rows <= kMostFewNarrowRows) return launch(NarrowTiling<1, 1, 8>());
  launch(ManyNarrowRows());
}

void LaunchRouter(const CudaQueue& queue, const RouterArgs& args) {
  LaunchRouterKernels<4>(queue, args);
}

}  // namespace outrider
