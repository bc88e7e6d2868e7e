// The arithmetic that must be the same whether segments are joined in registers or from partials.
#pragma once

#include <numbers>

#include "kernel_parts/launch.cuh"
#include "kernel_parts/tensor_core.cuh"
#include "runtime/cuda/kernels/attention.h"

namespace outrider {

// A key's weight is 2 to the power of its score less a reference. That follows the highest score
// only once it is this far behind, so that sums seldom need scaling and weights still fit float16.
inline constexpr float kReferenceLag = 8;

// With no key seen yet the reference is -infinity, and every weight must be 0.
__device__ inline float Subtrahend(float reference) {
  return reference == -INFINITY ? 0 : reference;
}

// Joins later softmax sums to earlier ones. If either has no key, it gives just the other.
struct Fold {
  Fold() = default;
  __device__ Fold(float earlier, float later)
      : reference(later > earlier + kReferenceLag ? later : earlier),
        earlier_weight(Exp2(earlier - Subtrahend(reference))),
        later_weight(Exp2(later - Subtrahend(reference))) {}
  __device__ float operator()(float earlier, float later) const {
    return fmaf(later, later_weight, earlier * earlier_weight);
  }

  float reference;
  float earlier_weight;
  float later_weight;
};

// The sum of a query's weights.
struct Total {
  // Returns what does the same for the sums of values.
  __device__ Fold Absorb(const Total& later) {
    const Fold fold(reference, later.reference);
    *this = {fold.reference, fold(sum, later.sum)};
    return fold;
  }

  // What makes the sums of values over all keys a head's result.
  __device__ float Normalizer(const AttendArgs& args, int head) const {
    if (args.sinks == nullptr) return args.value_scale / sum;
    const float sink = args.sinks[head] * std::numbers::log2e_v<float>;
    return args.value_scale / (sum + Exp2(sink - Subtrahend(reference)));
  }

  float reference = -INFINITY;
  float sum = 0;
};

// A head's query, which its gate follows if it has one.
template <typename T>
__device__ const T* QueryOf(const AttendArgs& args, int row, int head) {
  return args.queries.Row<T>(row) + int64_t{head} * args.query_stride;
}

__device__ inline float TimesSigmoid(float result, float gate) {
  return __fdividef(result, 1 + Exp2(-gate * std::numbers::log2e_v<float>));
}

// What follows the sums of values in a partial.
struct alignas(16) PartialEnd {
  Total total;
  int ends_span;
};

template <int kHeadDim>
__device__ float* PartialOf(const AttendArgs& args, int partial, int head) {
  return args.partials + (int64_t{partial} * args.heads + head) * PartialFloats(kHeadDim);
}

}  // namespace outrider
