// The arithmetic that must be the same whether segments are joined in registers or from partials.
#pragma once

#include "kernel_parts/tensor_core.cuh"
#include "runtime/cuda/kernels/attention.h"

namespace outrider {

// Scores are in base 2. With no key seen yet the maximum is -infinity, and every weight must be 0.
__device__ inline float Reference(float maximum) { return maximum == -INFINITY ? 0 : maximum; }

// Joins the softmax sums of a later segment to those of all earlier ones.
struct Fold {
  __device__ Fold(float earlier_maximum, float later_maximum)
      : maximum(fmaxf(earlier_maximum, later_maximum)),
        earlier_weight(Exp2(earlier_maximum - Reference(maximum))),
        later_weight(Exp2(later_maximum - Reference(maximum))) {}
  __device__ float operator()(float earlier, float later) const {
    return fmaf(later, later_weight, earlier * earlier_weight);
  }

  float maximum;
  float earlier_weight;
  float later_weight;
};

__device__ inline float Normalizer(float total) { return 1 / total; }

__device__ inline int FirstKey(int key_count, int window) {
  return window > 0 ? max(0, key_count - window) : 0;
}

template <int kHeadDim>
__device__ float* PartialOf(const AttendArgs& args, int partial, int head) {
  return args.partials + (int64_t{partial} * args.heads + head) * PartialFloats(kHeadDim);
}

}  // namespace outrider
