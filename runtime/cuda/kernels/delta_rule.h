// The kernels of the gated delta rule. A layer's pass is the first three, in order, and a replay is
// the scan and the last. Each queues its work, and throws DeviceError.
#pragma once

#include "kernel_parts/queue.h"
#include "runtime/delta_rule.h"

namespace outrider {

// In a pass of up to this many rows, the kernels overlap each other and the next product.
inline constexpr int kFewDeltaRows = 16;

// Makes each row's record, and logs the tentative ones.
void LaunchDeltaRecords(const CudaQueue& queue, const DeltaRuleArgs& args);
// Stores only tiles. `out` is empty in a replay.
void LaunchDeltaScan(const CudaQueue& queue, const DeltaScanArgs& args, const Matrix& out,
                     int layers);
// Norms and gates `args.out` in place, and stores the states' tails.
void LaunchDeltaGate(const CudaQueue& queue, const DeltaRuleArgs& args);
void LaunchDeltaTails(const CudaQueue& queue, const DeltaScanArgs& args, int layers);

}  // namespace outrider
