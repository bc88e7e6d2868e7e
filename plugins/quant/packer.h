#pragma once

#include <cstdint>
#include <span>

#include "backend.h"
#include "module.h"

namespace outrider::quant {

// Packs modules into `linear`, one tensor at a time: so many for each of its `matrices`, in turn.
// `orders` is device memory with Source::order for each matrix, or null. Waits for the device.
// Throws Error, naming a tensor that is not finite.
void PackModules(Device& device, Backend& backend, std::span<const Module> modules, int inputs,
                 int matrices, const int32_t* orders, QuantizedLinear& linear);

}  // namespace outrider::quant
