#include "lookup.h"
#include "outrider/cuda_check.h"

namespace outrider::ngram {
namespace {

constexpr int kThreads = 1024;

// A block for each request.
__global__ void __launch_bounds__(kThreads)
    LookUpKernel(const Lookup* lookups, MatchLengths lengths, Draft* drafts) {
  __shared__ unsigned long long block_best;
  if (threadIdx.x == 0) block_best = 0;
  __syncthreads();

  const Lookup lookup = lookups[blockIdx.x];
  uint64_t best = 0;
  for (int next = 1 + threadIdx.x; next < lookup.length; next += kThreads) {
    const uint64_t score = ScoreMatch(lookup, lengths, next);
    if (score > best) best = score;
  }
  if (best != 0) atomicMax(&block_best, best);
  __syncthreads();
  if (threadIdx.x == 0) WriteDraft(lookup, block_best, drafts[blockIdx.x]);
}

}  // namespace

void LookUpOnCuda(Device& device, const Lookup* lookups, int count, MatchLengths lengths,
                  Draft* drafts) {
  LookUpKernel<<<count, kThreads, 0, StreamOf(device)>>>(lookups, lengths, drafts);
  CheckCuda(cudaGetLastError(), "the n-gram lookup");
}

}  // namespace outrider::ngram
