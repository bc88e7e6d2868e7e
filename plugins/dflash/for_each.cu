#include "for_each.h"
#include "kernel_parts/launch.cuh"

namespace outrider::dflash {
namespace {

constexpr int kThreads = 256;

template <typename Step>
__global__ void __launch_bounds__(kThreads)
    StepKernel(int64_t count, const __grid_constant__ Step step) {
  AwaitEarlierKernels();
  const int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (index < count) step(index);
}

}  // namespace

template <typename Step>
void ForEachOnCuda(Device& device, const Step& step) {
  // With no overlap, since learning whether the GPU has that takes longer than these kernels.
  Launch({StreamOf(device)}, "drafting from a block", StepKernel<Step>,
         {dim3(CeilDiv<int64_t>(step.Count(), kThreads)), kThreads}, step.Count(), step);
}

template void ForEachOnCuda(Device&, const Spread&);
template void ForEachOnCuda(Device&, const AddNoise&);
template void ForEachOnCuda(Device&, const TakeBest&);
template void ForEachOnCuda(Device&, const GrowTrees&);

}  // namespace outrider::dflash
