#pragma once

#include <cstddef>
#include <cstdint>

#include "outrider/device.h"

namespace outrider::benchmark {

// Each queues one pass over `bytes` of device memory, a multiple of 64 KiB.
void FillRandomly(Device& device, void* memory, size_t bytes);
void ReadAll(Device& device, const void* memory, size_t bytes, uint32_t* sink);

}  // namespace outrider::benchmark
