#pragma once

#include <cublasLt.h>

#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "outrider/device.h"
#include "outrider/linear.h"
#include "outrider/matrix.h"
#include "runtime/cuda/cuda_queue.h"

namespace outrider {

// cuBLASLt products in which a row's result does not depend on the row count.
//
// Algorithms that split the inner dimension are ruled out. That has sufficed wherever it was tried,
// but nothing promises it, so each bucket's algorithm must also reproduce a probe bit for bit.
class Matmul {
 public:
  // For each bucket of rows.
  using Algorithms = std::map<int, cublasLtMatmulAlgo_t>;

  Matmul(Device& device, const CudaQueue& queue);

  // Chooses, once for each shape, the algorithms for `weights`, and overwrites them in doing so.
  // The result lives as long as this object. Throws Error if no algorithm passes.
  const Algorithms& Prepare(const Matrix& weights, const LinearUse& use);

  // out = in × weightsᵀ.
  void Run(const Algorithms& algorithms, const Matrix& weights, const Matrix& in,
           const Matrix& out) const;

 private:
  struct Destroy {
    void operator()(cublasLtHandle_t handle) const noexcept;
  };
  class Product;

  Device& device_;
  CudaQueue queue_;
  std::unique_ptr<cublasLtContext, Destroy> handle_;
  // By outputs, inputs and whether the output is float32.
  std::map<std::tuple<int, int, bool>, Algorithms> shapes_;
};

}  // namespace outrider
