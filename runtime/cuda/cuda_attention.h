#pragma once

#include <memory>

#include "core/internal/operations.h"
#include "kernel_parts/queue.h"
#include "outrider/device.h"
#include "outrider/model_shape.h"

namespace outrider {

// As InternalOperations::PlaceAttention. Heads must have 64, 128, 256 or 512 elements.
std::unique_ptr<InternalAttention> MakeCudaAttention(Device& device, const CudaQueue& queue,
                                                     const AttentionShape& shape,
                                                     const PassLimits& limits, int page_count,
                                                     const KvPlacement* placement);

}  // namespace outrider
