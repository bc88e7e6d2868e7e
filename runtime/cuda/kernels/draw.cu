// Draws a token from each row: blocks take chunks of it, then a warp joins their results.
#include "kernel_parts/launch.cuh"
#include "runtime/cuda/cuda_sizes.h"
#include "runtime/cuda/kernels/logit_reduction.cuh"
#include "runtime/cuda/kernels/sampling.h"
#include "runtime/sampling_math.h"

namespace outrider {
namespace {

constexpr int kThreads = 256;
constexpr int kOwnLogits = kSamplerChunk / kThreads;

__device__ int OwnToken(int i) { return blockIdx.y * kSamplerChunk + i * kThreads + threadIdx.x; }

__device__ void ProcessChunk(const DrawArgs& args, const SamplingSettings& settings,
                             float (&processed)[kOwnLogits]) {
  float* logits = args.logits.Row<float>(blockIdx.x);
  const Cutoff cutoff = HasFilters(settings) ? args.cutoffs[blockIdx.x] : Cutoff{0, kHopelessRank};
  float raw[kOwnLogits];
#pragma unroll
  for (int i = 0; i < kOwnLogits; ++i) {
    raw[i] = OwnToken(i) < args.logits.columns ? logits[OwnToken(i)] : -INFINITY;
  }
#pragma unroll
  for (int i = 0; i < kOwnLogits; ++i) {
    processed[i] = ScaledLogit(raw[i], settings);
    if (RankOfGap(cutoff.best - processed[i]) > cutoff.last_rank) processed[i] = -INFINITY;
    if (processed[i] != raw[i]) logits[OwnToken(i)] = processed[i];
  }
}

__global__ void __launch_bounds__(kThreads) DrawChunkKernel(DrawArgs args) {
  AwaitEarlierKernels();
  const SampleRow row = args.rows[blockIdx.x];
  float processed[kOwnLogits];
  ProcessChunk(args, row.settings, processed);

  Candidate winner;
#pragma unroll
  for (int i = 0; i < kOwnLogits; ++i) {
    winner = Better()(winner, {processed[i], processed[i], OwnToken(i)});
  }
  winner = ReduceBlock<kThreads>(winner, Better());
  const float maximum = winner.logit;

  if (!row.settings.Greedy() && maximum > -INFINITY) {
    winner.score += GumbelFromBits(RandomBits(row.noise_key, winner.token));
#pragma unroll
    for (int i = 0; i < kOwnLogits; ++i) {
      const uint64_t bits = RandomBits(row.noise_key, OwnToken(i));
      if (processed[i] + GumbelBound(bits) < winner.score) continue;
      winner = Better()(winner, {processed[i] + GumbelFromBits(bits), processed[i], OwnToken(i)});
    }
    winner = ReduceBlock<kThreads>(winner, Better());
  }

  float total = 0;
  if (args.odds != nullptr) {
#pragma unroll
    for (const float logit : processed) total += Relative(logit, maximum);
    total = SumBlock<kThreads>(total);
  }
  if (threadIdx.x == 0) {
    args.chunks[int64_t{blockIdx.x} * gridDim.y + blockIdx.y] = {winner.score, winner.logit,
                                                                 winner.token, maximum, total};
  }
}

__global__ void __launch_bounds__(kWarpSize) JoinChunksKernel(DrawArgs args, int chunk_count) {
  AwaitEarlierKernels();
  const ChunkResult* chunks = args.chunks + int64_t{blockIdx.x} * chunk_count;
  Candidate winner;
  float maximum = -INFINITY;
  for (int i = threadIdx.x; i < chunk_count; i += kWarpSize) {
    winner = Better()(winner, {chunks[i].score, chunks[i].logit, chunks[i].token});
    maximum = fmaxf(maximum, chunks[i].maximum);
  }
  winner = ReduceBlock<kWarpSize>(winner, Better());
  if (threadIdx.x == 0) args.tokens[blockIdx.x] = winner.token;
  if (args.odds == nullptr) return;

  maximum = MaxBlock<kWarpSize>(maximum);
  float total = 0;
  for (int i = threadIdx.x; i < chunk_count; i += kWarpSize) {
    total = fmaf(chunks[i].total, Relative(chunks[i].maximum, maximum), total);
  }
  total = WarpSum(total);
  if (threadIdx.x != 0) return;
  args.odds[blockIdx.x] =
      total > 0 ? RowOdds{Relative(winner.logit, maximum) / total, 1 / total, maximum + logf(total)}
                : RowOdds{};
}

__global__ void ProbabilitiesKernel(Matrix processed, const RowOdds* odds, Matrix out) {
  AwaitEarlierKernels();
  const int token = blockIdx.y * kThreads + threadIdx.x;
  if (token >= out.columns) return;
  out.Row<float>(blockIdx.x)[token] =
      Relative(processed.Row<float>(blockIdx.x)[token], odds[blockIdx.x].log_total);
}

}  // namespace

void LaunchDraw(const CudaQueue& queue, const DrawArgs& args) {
  const int rows = args.logits.rows;
  const int chunks = CeilDiv(args.logits.columns, kSamplerChunk);
  Launch(queue, "drawing tokens", DrawChunkKernel, {dim3(rows, chunks), kThreads}, args);
  Launch(queue, "drawing tokens", JoinChunksKernel, {dim3(rows), kWarpSize}, args, chunks);
}

void LaunchProbabilities(const CudaQueue& queue, const Matrix& processed, const RowOdds* odds,
                         const Matrix& out) {
  Launch(queue, "computing probabilities", ProbabilitiesKernel,
         {dim3(out.rows, CeilDiv(out.columns, kThreads)), kThreads}, processed, odds, out);
}

}  // namespace outrider
