#pragma once

#include <memory>

#include "core/internal/operations.h"
#include "outrider/device.h"
#include "outrider/model_shape.h"
#include "runtime/cpu/workers.h"

namespace outrider::cpu {

// As InternalOperations::PlaceAttention.
std::unique_ptr<InternalAttention> MakeCpuAttention(Device& device, Workers& workers,
                                                    const AttentionShape& shape,
                                                    const PassLimits& limits, int page_count,
                                                    const KvPlacement* placement);

}  // namespace outrider::cpu
