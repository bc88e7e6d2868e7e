// A block for each stretch of a row applies its biases and bans.
#include "kernel_parts/launch.cuh"
#include "runtime/cuda/kernels/sampling.h"
#include "runtime/sampling_math.h"

namespace outrider {
namespace {

constexpr int kThreads = 256;
constexpr int kStretch = 4096;

__global__ void __launch_bounds__(kThreads) EditKernel(Matrix logits, const SampleRow* rows) {
  AwaitEarlierKernels();
  const SampleRow row = rows[blockIdx.x];
  float* own = logits.Row<float>(blockIdx.x);
  const auto begin = static_cast<TokenId>(blockIdx.y * kStretch);
  const EditShare share = {begin, min(begin + kStretch, logits.columns),
                           static_cast<int>(threadIdx.x), kThreads};
  AddBiases(own, row, share);
  __syncthreads();
  BanTokens(own, row, share);
}

}  // namespace

void LaunchEdit(const CudaQueue& queue, const Matrix& logits, const SampleRow* rows) {
  const dim3 blocks(logits.rows, CeilDiv(logits.columns, kStretch));
  Launch(queue, "editing logits", EditKernel, {blocks, kThreads}, logits, rows);
}

}  // namespace outrider
