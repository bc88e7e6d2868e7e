// A row's logits are dealt out to kBlocks blocks, which need nothing of each other. Each thread
// finds its best, and each warp rescores one of the best of those.
#include "kernel_parts/launch.cuh"
#include "kernel_parts/row_steps.cuh"
#include "runtime/cuda/kernels/logit_reduction.cuh"
#include "runtime/cuda/kernels/rescore.h"

namespace outrider {
namespace {

constexpr int kBlocks = 16;
constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
// Likely tokens are often neighbours, so a block takes no more together than memory reads at once.
constexpr int kRun = 8;

// Has no token if all of the thread's logits are NaN, or it has none.
__device__ Candidate OwnBest(const float* logits, int columns) {
  const int first = (threadIdx.x / kRun * kBlocks + blockIdx.y) * kRun + threadIdx.x % kRun;
  Candidate best;
  const auto keep = [&](float logit, TokenId token) {
    best = Better()(best, {.score = logit, .token = token});
  };
  ForEachOwnLogit<kBlocks * kThreads>(logits, columns, keep, first);
  return best;
}

// For a whole warp.
template <typename T>
__device__ float Dot(const T* first, const T* second, int count) {
  using Values = Pack<T, kLoadElements>;
  float sum = 0;
#pragma unroll 4
  for (int at = threadIdx.x % kWarpSize * kLoadElements; at < count;
       at += kWarpSize * kLoadElements) {
    const Values a = Values::Load(first + at);
    const Values b = Values::Load(second + at);
#pragma unroll
    for (int i = 0; i < kLoadElements; ++i) sum += a.Get(i) * b.Get(i);
  }
  return WarpSum(sum);
}

template <typename T>
__global__ void __launch_bounds__(kThreads)
    RescoreKernel(Matrix weights, Matrix in, Matrix logits) {
  __shared__ float scores[kThreads];
  __shared__ TokenId shortlist[kWarps];
  AwaitEarlierKernels();
  float* row = logits.Row<float>(blockIdx.x);
  const int thread = threadIdx.x;
  const Candidate own = OwnBest(row, logits.columns);
  scores[thread] = own.score;
  __syncthreads();

  int rank = 0;
  for (int other = 0; other < kThreads; ++other)
    rank += scores[other] > own.score || (scores[other] == own.score && other < thread) ? 1 : 0;
  if (rank < kWarps) shortlist[rank] = own.token;
  __syncthreads();

  const TokenId token = shortlist[thread / kWarpSize];
  if (token >= logits.columns) return;
  const float logit = Dot(in.Row<T>(blockIdx.x), weights.Row<T>(token), in.columns);
  if (thread % kWarpSize == 0) row[token] = logit;
}

}  // namespace

void LaunchRescore(const CudaQueue& queue, const Matrix& weights, const Matrix& in,
                   const Matrix& logits) {
  WithElementType(weights.type, [&]<typename T>(T) {
    Launch(queue, "rescoring logits", RescoreKernel<T>, {dim3(in.rows, kBlocks), kThreads}, weights,
           in, logits);
  });
}

}  // namespace outrider
