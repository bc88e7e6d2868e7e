#pragma once

#include "kernel_parts/queue.h"
#include "outrider/matrix.h"

namespace outrider {

// As InternalLinear::Rescore. `weights` and `in` are 16-bit, with a multiple of 8 columns.
void LaunchRescore(const CudaQueue& queue, const Matrix& weights, const Matrix& in,
                   const Matrix& logits);

}  // namespace outrider
