#include "chain.h"
#include "outrider/cuda_check.h"

namespace outrider::draft_model {
namespace {

constexpr int kThreads = 64;

__global__ void WriteChainsKernel(Draws draws, Draft* drafts) {
  const int index = blockIdx.x * kThreads + threadIdx.x;
  if (index < draws.count) WriteChain(draws, index, drafts);
}

}  // namespace

void WriteChainsOnCuda(Device& device, const Draws& draws, Draft* drafts) {
  WriteChainsKernel<<<CeilDiv(draws.count, kThreads), kThreads, 0, StreamOf(device)>>>(draws,
                                                                                       drafts);
  CheckCuda(cudaGetLastError(), "gathering draft chains");
}

}  // namespace outrider::draft_model
