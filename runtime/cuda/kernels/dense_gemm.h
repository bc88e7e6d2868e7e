// The warpgroup GEMM for 16-bit weights, where it is faster than cuBLASLt.
#pragma once

#include "kernel_parts/queue.h"
#include "outrider/matrix.h"

namespace outrider {

// On Hopper, and for a multiple of 64 inputs.
bool DenseGemmTakes(const CudaQueue& queue, const Matrix& weights, int rows);
// Queues out = in × weightsᵀ. It starts to read the weights while earlier kernels run.
void LaunchDenseGemm(const CudaQueue& queue, const Matrix& weights, const Matrix& in,
                     const Matrix& out);

}  // namespace outrider
