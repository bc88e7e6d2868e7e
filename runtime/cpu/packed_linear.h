#pragma once

#include <memory>
#include <span>

#include "outrider/checkpoint.h"
#include "outrider/device.h"
#include "outrider/linear.h"
#include "runtime/cpu/workers.h"

namespace outrider::cpu {

// As Operations::LoadMatrix. Weights keep their stored type, or become float32 if the parts differ.
std::unique_ptr<DenseLinear> MakePackedLinear(Device& device, Workers& workers,
                                              std::span<const StoredTensor> parts);

}  // namespace outrider::cpu
