#pragma once

#include "module.h"
#include "outrider/quantizer.h"
#include "stored_format.h"

namespace outrider::quant {

// Finds a module's tensors in a quantized checkpoint, and checks their types and shapes. One that
// is stored as floats stays so; dummy weights are quantized as the format says. Throws Error,
// naming the tensor, also for one that the format has no use for.
Module ReadStoredModule(const StoredFormat& format, const WeightRequest& request,
                        const WeightModule& module);

}  // namespace outrider::quant
