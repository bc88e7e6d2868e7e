// A block for each row applies its biases and bans.
#include "outrider/cuda/launch.cuh"
#include "runtime/cuda/kernels/sampling.h"
#include "runtime/sampling_math.h"

namespace outrider {
namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads) EditKernel(Matrix logits, const SampleRow* rows) {
  AwaitEarlierKernels();
  const SampleRow row = rows[blockIdx.x];
  float* own = logits.Row<float>(blockIdx.x);
  AddBiases(own, logits.columns, row, threadIdx.x, kThreads);
  __syncthreads();
  BanStopTokens(own, logits.columns, row, threadIdx.x, kThreads);
}

}  // namespace

void LaunchEdit(const CudaQueue& queue, const Matrix& logits, const SampleRow* rows) {
  Launch(queue, "editing logits", EditKernel, {dim3(logits.rows), kThreads}, logits, rows);
}

}  // namespace outrider
