// The warpgroup GEMM for 16-bit weights, for as many rows as it is faster than cuBLASLt. It has one
// segment, which is how cuBLASLt sums when it does not split.
#pragma once

#include "kernel_parts/gemm_plan.h"
#include "kernel_parts/queue.h"
#include "outrider/matrix.h"

namespace outrider {

inline constexpr GemmKernel kDenseKernels[] = {{8}, {32}, {64}};

constexpr GemmShape DenseGemmShape(int outputs, int inputs) {
  return {.outputs = outputs,
          .units = CeilDiv(inputs, kUnitInputs),
          .weight_bytes = kStripOutputs * kUnitInputs * 2,
          .kernels = kDenseKernels};
}

bool DenseGemmTakes(const CudaQueue& queue, const Matrix& weights, int rows);
// Queues out = in × weightsᵀ. No kernel that lets later ones start early may be writing `weights`.
void LaunchDenseGemm(const CudaQueue& queue, const GemmPlan& plan, const Matrix& weights,
                     const Matrix& in, const Matrix& out);

}  // namespace outrider
