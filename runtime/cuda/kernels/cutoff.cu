// Top-k and top-p without sorting: a radix selection over the tokens' integer ranks.
#include <cub/block/block_scan.cuh>

#include "kernel_parts/launch.cuh"
#include "runtime/cuda/kernels/logit_reduction.cuh"
#include "runtime/cuda/kernels/sampling.h"
#include "runtime/sampling_math.h"

namespace outrider {
namespace {

constexpr int kThreads = 1024;
constexpr int kDigitBits = 11;
constexpr int kBins = 1 << kDigitBits;
constexpr int kOwnBins = kBins / kThreads;

using Weight = unsigned long long;
using Scan = cub::BlockScan<Weight, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

struct Shared {
  Weight bins[kBins];
  Scan::TempStorage scan;
  // The bin in which the running weight reaches its goal, and the weight before it.
  int bin;
  Weight before;
};

// Shared memory has no fast 64-bit atomic addition, so this adds halves and carries.
__device__ void AddTo(Weight& bin, Weight weight) {
  auto* halves = reinterpret_cast<uint32_t*>(&bin);
  const auto low = static_cast<uint32_t>(weight);
  auto high = static_cast<uint32_t>(weight >> 32);
  if (low != 0 && atomicAdd(&halves[0], low) > UINT32_MAX - low) ++high;
  if (high != 0) atomicAdd(&halves[1], high);
}

// One row, worked on by a whole block.
struct RowFilter {
  const float* logits;
  int columns;
  SamplingSettings settings;
  Shared& shared;

  __device__ float FindBest() const {
    float best = -INFINITY;
    ForEachOwnLogit<kThreads>(logits, columns,
                              [&](float logit, TokenId) { best = fmaxf(best, logit); });
    return ScaledLogit(MaxBlock<kThreads>(best), settings);
  }

  // The lowest rank at which the weight of the tokens so far reaches goal_of(the weight of all),
  // among those up to `last_rank`; or `last_rank` if it never does.
  template <typename WeightOfGap, typename GoalOf>
  __device__ uint32_t Select(float best, uint32_t last_rank, const WeightOfGap& weight_of,
                             const GoalOf& goal_of) const {
    uint64_t prefix = 0;
    Weight goal = 0;
    for (int shift = 2 * kDigitBits; shift >= 0; shift -= kDigitBits) {
      for (int bin = threadIdx.x; bin < kBins; bin += kThreads) shared.bins[bin] = 0;
      __syncthreads();
      ForEachOwnLogit<kThreads>(logits, columns, [&](float logit, TokenId) {
        const float gap = best - ScaledLogit(logit, settings);
        const uint64_t rank = RankOfGap(gap);
        if (rank != kHopelessRank && rank <= last_rank && rank >> shift >> kDigitBits == prefix) {
          AddTo(shared.bins[(rank >> shift) % kBins], weight_of(gap));
        }
      });
      __syncthreads();

      Weight own[kOwnBins];
      Weight before[kOwnBins];
      Weight total = 0;
      for (int i = 0; i < kOwnBins; ++i) own[i] = shared.bins[threadIdx.x * kOwnBins + i];
      Scan(shared.scan).ExclusiveSum(own, before, total);
      if (shift == 2 * kDigitBits) goal = goal_of(total);
      if (goal > total) {
        __syncthreads();
        return last_rank;
      }
      for (int i = 0; i < kOwnBins; ++i) {
        if (before[i] < goal && goal <= before[i] + own[i]) {
          shared.bin = threadIdx.x * kOwnBins + i;
          shared.before = before[i];
        }
      }
      __syncthreads();
      prefix = prefix << kDigitBits | shared.bin;
      goal -= shared.before;
    }
    return static_cast<uint32_t>(prefix);
  }
};

__global__ void __launch_bounds__(kThreads)
    FindCutoffsKernel(Matrix logits, const SampleRow* rows, Cutoff* cutoffs) {
  __shared__ Shared shared;
  AwaitEarlierKernels();
  const SamplingSettings settings = rows[blockIdx.x].settings;
  if (!HasFilters(settings)) return;

  const RowFilter filter = {logits.Row<float>(blockIdx.x), logits.columns, settings, shared};
  const float best = filter.FindBest();
  // Gaps below an infinite logit mean nothing, and it wins without a filter.
  uint32_t last_rank = isfinite(best) ? MinPRank(settings.min_p) : kHopelessRank;
  if (settings.top_k > 0) {
    last_rank = filter.Select(
        best, last_rank, [](float) { return 1; }, [&](Weight) { return settings.top_k; });
  }
  if (settings.top_p < 1) {
    last_rank = filter.Select(
        best, last_rank, [](float gap) { return MassOfGap(gap); },
        [&](Weight total) { return TopPMass(settings.top_p, total); });
  }
  if (threadIdx.x == 0) cutoffs[blockIdx.x] = {best, last_rank};
}

}  // namespace

void LaunchFindCutoffs(const CudaQueue& queue, const Matrix& logits, const SampleRow* rows,
                       Cutoff* cutoffs) {
  Launch(queue, "filtering logits", FindCutoffsKernel, {dim3(logits.rows), kThreads}, logits, rows,
         cutoffs);
}

}  // namespace outrider
