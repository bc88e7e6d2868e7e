#pragma once

#include "outrider/operations.h"
#include "steps.h"

namespace outrider::dflash {

// Only in a build with CUDA.
template <typename Step>
void ForEachOnCuda(Device& device, const Step& step);

// Queues one of steps.h.
template <typename Step>
void ForEach(Device& device, const Step& step) {
#ifdef OUTRIDER_HAS_CUDA
  if (device.Kind() == DeviceKind::kCuda) return ForEachOnCuda(device, step);
#endif
  device.Ops().ForRanges(step.Count(), 16 * step.Count(), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) step(index);
  });
}

}  // namespace outrider::dflash
