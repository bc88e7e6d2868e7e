#pragma once

#include <memory>

#include "kernel_parts/queue.h"
#include "outrider/device.h"
#include "outrider/sampler.h"

namespace outrider {

// As Operations::MakeSampler.
std::unique_ptr<Sampler> MakeCudaSampler(Device& device, const CudaQueue& queue, int max_rows,
                                         int vocabulary);

}  // namespace outrider
