// The compressed-tensors format. All of it throws Error, naming the key or the tensor.
#pragma once

#include "module.h"
#include "stored/module_tensors.h"
#include "stored/setting.h"

namespace outrider::quant {

Rules CompressedRules(const Setting& config);
// One of integers. Its FP8 modules are like those of the other formats.
Module ReadCompressedModule(const ModuleTensors& tensors);

}  // namespace outrider::quant
