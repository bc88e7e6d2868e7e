#include "gather.h"
#include "kernel_parts/launch.cuh"

namespace outrider::heads {
namespace {

constexpr int kThreads = 256;

__global__ void GatherKernel(Matrix logits, const int32_t* columns, Matrix out) {
  AwaitEarlierKernels();
  const int to = blockIdx.y * kThreads + threadIdx.x;
  if (to >= out.columns) return;
  const int from = columns[to];
  out.Row<float>(blockIdx.x)[to] = from < 0 ? -INFINITY : logits.Row<float>(blockIdx.x)[from];
}

}  // namespace

Gather MakeCudaGather(Device& device) {
  return [queue = QueueOf(device, GatherKernel)](const Matrix& logits, const int32_t* columns,
                                                 const Matrix& out) {
    Launch(queue, "gathering draft logits", GatherKernel,
           {dim3(out.rows, CeilDiv(out.columns, kThreads)), kThreads}, logits, columns, out);
  };
}

}  // namespace outrider::heads
