// The settings of NVIDIA's ModelOpt, from config.json or from hf_quant_config.json.
#pragma once

#include "stored/scheme.h"
#include "stored/setting.h"

namespace outrider::quant {

// Some versions write no quant_method.
bool IsModelOpt(const Setting& config);

// Throws Error, naming the key, for anything but FP8 and NVFP4.
Rules ModelOptRules(const Setting& config);

}  // namespace outrider::quant
