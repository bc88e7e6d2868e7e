#pragma once

#include <memory>

#include "outrider/attention.h"
#include "outrider/device.h"
#include "outrider/model_shape.h"
#include "runtime/cpu/workers.h"

namespace outrider::cpu {

// As Operations::MakeAttention.
std::unique_ptr<PagedAttention> MakeCpuAttention(Device& device, Workers& workers,
                                                 const AttentionShape& shape,
                                                 const PassLimits& limits, int page_count,
                                                 const KvPlacement* placement);

}  // namespace outrider::cpu
