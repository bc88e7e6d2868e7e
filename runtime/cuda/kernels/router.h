#pragma once

#include "kernel_parts/queue.h"
#include "runtime/routing.h"

namespace outrider {

// These queue their work, and throw DeviceError.

// out = in × weightsᵀ, in float32, for LinearUse::is_narrow.
void LaunchNarrowProduct(const CudaQueue& queue, const Matrix& weights, const Matrix& in,
                         const Matrix& out);
// As InternalOperations::Route.
void LaunchRouter(const CudaQueue& queue, const RouterArgs& args);

}  // namespace outrider
