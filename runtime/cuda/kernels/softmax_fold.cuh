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

__device__ inline float Normalizer(float total, float value_scale) { return value_scale / total; }

__device__ inline int FirstKey(int key_count, int window) {
  return window > 0 ? max(0, key_count - window) : 0;
}

// The first key of the first tile that any of the work's queries sees.
__device__ inline int FirstTile(const AttentionWork& work, int window) {
  return max(work.key_begin, FirstKey(work.least_key_count, window) / kKeyTile * kKeyTile);
}

// Calls action(work, kv_head) for the block's share of a list. The grid is fixed, for graphs.
// Blocks deal the list out back and forth, which evens their loads.
template <typename Action>
__device__ void DealWork(const AttentionWork* list, int count, int kv_heads, const Action& action) {
  count *= kv_heads;
  for (int first = 0, round = 0; first < count; first += gridDim.x, ++round) {
    const int index = first + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
    if (index >= count) continue;
    const AttentionWork work = list[index / kv_heads];
    action(work, index % kv_heads);
  }
}

template <int kHeadDim>
__device__ float* PartialOf(const AttendArgs& args, int partial, int head) {
  return args.partials + (int64_t{partial} * args.heads + head) * PartialFloats(kHeadDim);
}

}  // namespace outrider
