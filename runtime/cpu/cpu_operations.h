#pragma once

#include <memory>

#include "outrider/operations.h"
#include "runtime/cpu/workers.h"

namespace outrider::cpu {

// They allocate from `device`, which must outlive them.
std::unique_ptr<Operations> MakeCpuOperations(Device& device, Workers workers);

}  // namespace outrider::cpu
