#pragma once

#include <memory>

#include "core/internal/operations.h"
#include "kernel_parts/queue.h"
#include "outrider/device.h"

namespace outrider {

// `device` must outlive it.
std::unique_ptr<Operations> MakeCudaOperations(Device& device, const CudaQueue& queue,
                                               bool only_cublas);

}  // namespace outrider
