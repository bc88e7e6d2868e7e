// MXFP4 and NVFP4 modules, and the config of the method "mxfp4". All of it throws Error, naming the
// key or the tensor.
#pragma once

#include "module.h"
#include "stored/module_tensors.h"

namespace outrider::quant {

Rules MxFp4Rules();
Module ReadFp4Module(const ModuleTensors& tensors);

}  // namespace outrider::quant
