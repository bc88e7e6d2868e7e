#pragma once

#include <cublasLt.h>

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <tuple>

#include "kernel_parts/queue.h"
#include "outrider/device.h"
#include "outrider/linear.h"
#include "outrider/matrix.h"

namespace outrider {

// Matrix products in which a row's result does not depend on the row count.
//
// cuBLASLt's algorithms that split the inner dimension are ruled out. The others and
// our own GEMM have agreed wherever they were tried, but nothing promises it, so each bucket's
// algorithm must reproduce a probe bit for bit.
class Matmul {
 public:
  // One of cuBLASLt's, or else our own GEMM.
  using Algorithm = std::optional<cublasLtMatmulAlgo_t>;
  // For each bucket of rows.
  using Algorithms = std::map<int, Algorithm>;

  Matmul(Device& device, const CudaQueue& queue, bool only_cublas);

  // Chooses, once for each shape, the algorithms for `weights`, and overwrites them in doing so.
  // The result lives as long as this object. Throws Error if no algorithm passes.
  const Algorithms& Prepare(const Matrix& weights, const LinearUse& use);

  // out = in × weightsᵀ. `next_weights` is as in ChainedWeights.
  void Run(const Algorithms& algorithms, const Matrix& weights, const Matrix& in, const Matrix& out,
           std::span<const std::byte> next_weights) const;

 private:
  struct Destroy {
    void operator()(cublasLtHandle_t handle) const noexcept;
  };
  class Product;

  Device& device_;
  CudaQueue queue_;
  bool only_cublas_;
  std::unique_ptr<cublasLtContext, Destroy> handle_;
  // By outputs, inputs and whether the output is float32.
  std::map<std::tuple<int, int, bool>, Algorithms> shapes_;
};

}  // namespace outrider
