#pragma once

#include <memory>

#include "core/internal/operations.h"
#include "runtime/cpu/workers.h"

namespace outrider::cpu {

// `device` and `workers` must outlive them, and all that they make.
std::unique_ptr<Operations> MakeCpuOperations(Device& device, Workers& workers);

}  // namespace outrider::cpu
