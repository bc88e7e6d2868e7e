#pragma once

#include <memory>

#include "outrider/device.h"
#include "outrider/sampler.h"
#include "runtime/cuda/cuda_queue.h"

namespace outrider {

// As Operations::MakeSampler.
std::unique_ptr<Sampler> MakeCudaSampler(Device& device, const CudaQueue& queue, int max_rows,
                                         int vocabulary);

}  // namespace outrider
