// The matrix product for up to 64 rows on Hopper, where time goes to reading the weights.
//
// It starts fetching them while earlier kernels still run, and marks them for early eviction, so
// that code, activations and KV stay in L2. Each output is one chain of tensor-core steps in the
// order of the inputs, which is how cuBLASLt sums when it does not split.
#pragma once

#include "kernel_parts/queue.h"
#include "outrider/matrix.h"

namespace outrider {

class StreamedProduct {
 public:
  explicit StreamedProduct(const CudaQueue& queue) : queue_(queue) {}

  bool Takes(const Matrix& weights, int rows) const;
  // out = in × weightsᵀ. No kernel that lets later ones start early may be writing `weights`.
  void Launch(const Matrix& weights, const Matrix& in, const Matrix& out) const;

 private:
  CudaQueue queue_;
};

}  // namespace outrider
