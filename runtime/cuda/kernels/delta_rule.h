// The kernels of the gated delta rule. A layer's pass is the first three, in order. Each queues its
// work, and throws DeviceError.
#pragma once

#include "kernel_parts/queue.h"
#include "runtime/delta_rule.h"

namespace outrider {

// In a pass of up to this many rows, the kernels overlap each other and the next product.
inline constexpr int kFewDeltaRows = 16;

// Makes each row's record, and logs the tentative ones.
void LaunchDeltaRecords(const CudaQueue& queue, const DeltaRuleArgs& args);
void LaunchDeltaScan(const CudaQueue& queue, const DeltaScanArgs& args, const Matrix& out);
// Norms and gates `args.out` in place.
void LaunchDeltaGate(const CudaQueue& queue, const DeltaRuleArgs& args);

void LaunchDeltaReplay(const CudaQueue& queue, const DeltaScanArgs& args, int layers);

}  // namespace outrider
