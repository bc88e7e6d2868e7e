// The warpgroup GEMM for 16-bit weights, for as many rows as it is faster than cuBLASLt. It has one
// segment, which is how cuBLASLt sums when it does not split.
#pragma once

#include "kernel_parts/gemm_plan.h"
#include "kernel_parts/queue.h"
#include "outrider/experts.h"
#include "outrider/matrix.h"

namespace outrider {

// The last is for experts alone.
inline constexpr GemmKernel kDenseKernels[] = {{8}, {32}, {64}, {128}};

constexpr GemmShape DenseGemmShape(int outputs, int inputs) {
  return {.outputs = outputs,
          .units = CeilDiv(inputs, kUnitInputs),
          .weight_bytes = kStripOutputs * kUnitInputs * 2,
          .kernels = std::span(kDenseKernels).first(std::size(kDenseKernels) - 1)};
}

bool DenseGemmTakes(const CudaQueue& queue, const Matrix& weights, int rows);
// Queues out = in × weightsᵀ. No kernel that lets later ones start early may be writing `weights`.
void LaunchDenseGemm(const CudaQueue& queue, const GemmPlan& plan, const Matrix& weights,
                     const Matrix& in, const Matrix& out);
// The same on any card, for `weights` that hold each expert's rows in turn.
void LaunchDenseExperts(const CudaQueue& queue, const Matrix& weights, const ExpertRouting& routing,
                        const Matrix& in, const Matrix& out);

}  // namespace outrider
