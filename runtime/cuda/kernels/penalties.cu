// A block takes one row and a range of the vocabulary, and counts those tokens in the row's text.
#include "kernel_parts/launch.cuh"
#include "runtime/cuda/kernels/sampling.h"
#include "runtime/sampling_math.h"

namespace outrider {
namespace {

constexpr int kThreads = 512;
constexpr int kRange = 8192;

__global__ void __launch_bounds__(kThreads) PenalizeKernel(Matrix logits, const SampleRow* rows) {
  __shared__ uint32_t tallies[kRange];
  AwaitEarlierKernels();
  const SampleRow row = rows[blockIdx.x];
  if (!row.settings.Penalizes()) return;

  const TokenId first = blockIdx.y * kRange;
  const int count = min(kRange, logits.columns - first);
  for (int i = threadIdx.x; i < kRange; i += kThreads) tallies[i] = 0;
  __syncthreads();
  ForEachPrecedingToken(row.text, threadIdx.x, kThreads, [&](TokenId token, bool in_prompt) {
    if (token < first || token - first >= count) return;
    if (in_prompt) {
      atomicOr(&tallies[token - first], kInPrompt);
    } else {
      atomicAdd(&tallies[token - first], 1);
    }
  });
  __syncthreads();
  float* own = logits.Row<float>(blockIdx.x) + first;
  for (int i = threadIdx.x; i < count; i += kThreads) {
    if (tallies[i] != 0) own[i] = Penalized(own[i], tallies[i], row.settings);
  }
}

}  // namespace

void LaunchPenalize(const CudaQueue& queue, const Matrix& logits, const SampleRow* rows) {
  Launch(queue, "applying penalties", PenalizeKernel,
         {dim3(logits.rows, CeilDiv(logits.columns, kRange)), kThreads}, logits, rows);
}

}  // namespace outrider
