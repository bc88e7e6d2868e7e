// A block for each query. Each thread holds the best token of its stripe of the row. The best of
// those is the next likeliest, and only its stripe has to be searched again.
#include "kernel_parts/launch.cuh"
#include "runtime/cuda/kernels/logit_reduction.cuh"
#include "runtime/cuda/kernels/sampling.h"
#include "runtime/sampling_math.h"

namespace outrider {
namespace {

constexpr int kThreads = 1024;

__device__ Candidate CandidateOf(float logit, TokenId token) {
  return {WithoutNan(logit), WithoutNan(logit), token};
}

__global__ void __launch_bounds__(kThreads)
    LogprobsKernel(Matrix matrix, const LogprobQuery* queries, TokenLogprobs* results) {
  AwaitEarlierKernels();
  const LogprobQuery query = queries[blockIdx.x];
  const float* logits = matrix.Row<float>(query.row);
  TokenLogprobs& result = results[blockIdx.x];

  Candidate own;
  ForEachOwnLogit<kThreads>(logits, matrix.columns, [&](float logit, TokenId token) {
    own = Better()(own, CandidateOf(logit, token));
  });
  const float maximum = MaxBlock<kThreads>(own.logit);
  const float chosen = WithoutNan(logits[query.token]);
  float total = 0;
  int ahead = 0;
  ForEachOwnLogit<kThreads>(logits, matrix.columns, [&](float logit, TokenId token) {
    total += Relative(WithoutNan(logit), maximum);
    ahead += Likelier(WithoutNan(logit), token, chosen, query.token) ? 1 : 0;
  });
  ahead = ReduceBlock<kThreads>(ahead, [](int a, int b) { return a + b; });
  const float log_total = maximum + logf(SumBlock<kThreads>(total));

  const int count = min(query.top, matrix.columns);
  if (threadIdx.x == 0) {
    result.chosen = {query.token, Logprob(chosen, log_total)};
    result.rank = 1 + ahead;
    result.top_count = count;
  }
  for (int place = 0; place < count; ++place) {
    const Candidate best = ReduceBlock<kThreads>(own, Better());
    if (threadIdx.x == 0) result.top[place] = {best.token, Logprob(best.logit, log_total)};

    const int stripe = best.token % kThreads;
    Candidate next;
    for (TokenId token = stripe + threadIdx.x * kThreads; token < matrix.columns;
         token += kThreads * kThreads) {
      const Candidate other = CandidateOf(logits[token], token);
      if (Better()(other, best).token != token) next = Better()(next, other);
    }
    next = ReduceBlock<kThreads>(next, Better());
    if (threadIdx.x == stripe) own = next;
  }
}

}  // namespace

void LaunchLogprobs(const CudaQueue& queue, const Matrix& logits, const LogprobQuery* queries,
                    int count, TokenLogprobs* results) {
  Launch(queue, "reading logprobs", LogprobsKernel, {dim3(count), kThreads}, logits, queries,
         results);
}

}  // namespace outrider
