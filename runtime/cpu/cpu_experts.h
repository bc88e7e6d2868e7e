// Operations' methods for a mixture of experts, on the CPU.
#pragma once

#include <memory>
#include <span>

#include "outrider/checkpoint.h"
#include "outrider/device.h"
#include "outrider/linear.h"
#include "runtime/cpu/workers.h"
#include "runtime/routing.h"

namespace outrider::cpu {

std::unique_ptr<Linear> MakePackedExperts(Device& device, Workers& workers,
                                          std::span<const StoredTensor> parts,
                                          const ExpertRouting& routing);
void RunRouter(Workers& workers, const RouterArgs& args);
void SumRowOfExperts(const ExpertSum& sum, int row, const Matrix& out);

}  // namespace outrider::cpu
