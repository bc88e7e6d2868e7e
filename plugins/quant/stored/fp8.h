// FP8 modules, which all formats store alike, and the config of the method "fp8". All of it throws
// Error, naming the key or the tensor.
#pragma once

#include "module.h"
#include "stored/module_tensors.h"
#include "stored/setting.h"

namespace outrider::quant {

// `block` has the outputs and the inputs that share a scale.
Scheme Fp8Scheme(bool fp8_activations, std::pair<int, int> block = {1, kWholeRow});

Rules Fp8Rules(const Setting& config);
Module ReadFp8Module(const ModuleTensors& tensors);

}  // namespace outrider::quant
