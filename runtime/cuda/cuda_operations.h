#pragma once

#include <memory>

#include "outrider/device.h"
#include "outrider/operations.h"
#include "runtime/cuda/cuda_queue.h"

namespace outrider {

// `device` must outlive it.
std::unique_ptr<Operations> MakeCudaOperations(Device& device, const CudaQueue& queue,
                                               bool only_cublas);

}  // namespace outrider
