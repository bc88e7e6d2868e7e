#include <cub/block/block_reduce.cuh>

#include "acceptance.h"
#include "outrider/cuda_check.h"

namespace outrider::rejection {
namespace {

constexpr int kThreads = 512;

// A block for each request. Every thread reaches the same verdict, and they share only a resample.
__global__ void __launch_bounds__(kThreads) DecideKernel(Evidence evidence, Verdict* verdicts) {
  using Reduce = cub::BlockReduce<Candidate, kThreads>;
  __shared__ Reduce::TempStorage storage;

  const Case c = evidence.cases[blockIdx.x];
  Verdict verdict = Judge(evidence, c);
  if (NeedsResample(c, verdict)) {
    const Candidate own = Resample(evidence, c, verdict, threadIdx.x, kThreads);
    verdict.next_token =
        Reduce(storage).Reduce(own, [](Candidate a, Candidate b) { return Better(a, b); }).token;
  }
  if (threadIdx.x == 0) verdicts[blockIdx.x] = verdict;
}

}  // namespace

void DecideOnCuda(Device& device, const Evidence& evidence, Verdict* verdicts) {
  DecideKernel<<<evidence.count, kThreads, 0, StreamOf(device)>>>(evidence, verdicts);
  CheckCuda(cudaGetLastError(), "the rejection verifier");
}

}  // namespace outrider::rejection
