#pragma once

#include "outrider/config.pb.h"
#include "runtime/checkpoint/json_field.h"

namespace outrider {

// Reads the keys of a generation_config.json, and warns of those that ask for a way to decode that
// Outrider lacks. As vLLM does, it disregards do_sample. Throws Error, naming the key.
SamplingDefaults ReadGenerationConfig(const JsonField& file);

}  // namespace outrider
