#pragma once

#include "kernel_parts/queue.h"
#include "runtime/routing.h"

namespace outrider {

// Queues InternalOperations::Route. Throws DeviceError.
void LaunchRouter(const CudaQueue& queue, const RouterArgs& args);

}  // namespace outrider
