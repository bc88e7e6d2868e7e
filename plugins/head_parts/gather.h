#pragma once

#include <cstdint>
#include <functional>

#include "outrider/device.h"
#include "outrider/matrix.h"

namespace outrider::heads {

// Queues the making of column t of `out` from column columns[t] of float32 `logits`, or as
// -infinity if that is negative. All are device memory.
using Gather = std::function<void(const Matrix& logits, const int32_t* columns, const Matrix& out)>;

// `device` must outlive the result.
Gather MakeGather(Device& device);
Gather MakeCudaGather(Device& device);

}  // namespace outrider::heads
