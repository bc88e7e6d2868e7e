// What the sampler's kernels share for going over a row of logits.
#pragma once

#include <cub/block/block_reduce.cuh>

#include "outrider/types.h"

namespace outrider {

struct Candidate {
  float score = -INFINITY;
  float logit = -INFINITY;
  TokenId token = INT32_MAX;
};

struct Better {
  __device__ Candidate operator()(const Candidate& a, const Candidate& b) const {
    return b.score > a.score || (b.score == a.score && b.token < a.token) ? b : a;
  }
};

// Every thread gets the result.
template <int kBlock, typename T, typename Join>
__device__ T ReduceBlock(const T& own, const Join& join) {
  using Reduce = cub::BlockReduce<T, kBlock>;
  __shared__ typename Reduce::TempStorage storage;
  __shared__ cub::Uninitialized<T> result;
  const T joined = Reduce(storage).Reduce(own, join);
  if (threadIdx.x == 0) result.Alias() = joined;
  __syncthreads();
  const T copy = result.Alias();
  __syncthreads();
  return copy;
}

template <int kBlock>
__device__ float SumBlock(float own) {
  return ReduceBlock<kBlock>(own, [](float a, float b) { return a + b; });
}

template <int kBlock>
__device__ float MaxBlock(float own) {
  return ReduceBlock<kBlock>(own, [](float a, float b) { return fmaxf(a, b); });
}

// exp(logit - maximum), where both may be infinite.
__device__ inline float Relative(float logit, float maximum) {
  if (logit == -INFINITY) return 0;
  return logit == maximum ? 1 : expf(logit - maximum);
}

// Calls visit(logit, token) for every kBlock-th token from the thread's `own` on, with enough
// loads in flight for one block to read a row at full speed.
template <int kBlock, typename Visit>
__device__ void ForEachOwnLogit(const float* logits, int columns, const Visit& visit,
                                TokenId own = threadIdx.x) {
  constexpr int kInFlight = 8;
  for (TokenId first = own; first < columns; first += kInFlight * kBlock) {
    float values[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) values[i] = logits[min(first + i * kBlock, columns - 1)];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kBlock < columns) visit(values[i], first + i * kBlock);
    }
  }
}

}  // namespace outrider
