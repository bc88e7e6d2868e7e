#pragma once

#include "module.h"
#include "outrider/quantizer.h"
#include "stored/stored_format.h"

namespace outrider::quant {

// As FloatModule, but also throws Error if the module has a tensor besides its weight and bias.
Module ReadFloatModule(const WeightRequest& request, const WeightModule& module,
                       const std::optional<Grouping>& grouping);

// Finds a module's tensors in a quantized checkpoint, and checks their types and shapes. One that
// is stored as floats stays so; dummy weights are quantized as the format says. Throws Error,
// naming the tensor, also for one that the format has no use for.
Module ReadStoredModule(const StoredFormat& format, const WeightRequest& request,
                        const WeightModule& module);

}  // namespace outrider::quant
