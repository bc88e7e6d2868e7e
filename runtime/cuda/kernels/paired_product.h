// StreamedProduct's kernel for dozens of rows. The input is then as large as a block's share of the
// weights, so blocks read it in pairs, and multiply with warpgroup instructions.
#pragma once

#include "kernel_parts/queue.h"
#include "outrider/matrix.h"

namespace outrider {

// `weights` has whole panels, and `queue` is Hopper's.
bool PairedProductTakes(const CudaQueue& queue, const Matrix& weights, int rows);
// Writes nothing in a build without sm_90a code, and so fails Matmul's probe.
void LaunchPairedProduct(const CudaQueue& queue, const Matrix& weights, const Matrix& in,
                         const Matrix& out);

}  // namespace outrider
