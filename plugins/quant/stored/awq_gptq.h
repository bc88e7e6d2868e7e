// AWQ and GPTQ, which pack the same tensors along different axes. All of it throws Error, naming
// the key or the tensor.
#pragma once

#include "module.h"
#include "stored/module_tensors.h"
#include "stored/setting.h"

namespace outrider::quant {

Rules AwqRules(const Setting& config);
Rules GptqRules(const Setting& config);
Module ReadAwqOrGptqModule(const ModuleTensors& tensors);

}  // namespace outrider::quant
