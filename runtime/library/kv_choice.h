// From a config and a checkpoint's own settings to the format of a model's KV.
#pragma once

#include <string>

#include "outrider/config.pb.h"
#include "runtime/checkpoint/kv_scheme.h"
#include "runtime/network/kv_format.h"

namespace outrider {

// `fallback` stands in for a kv_cache_dtype that `model` lacks. Throws Error for a layer to skip
// that is neither a number nor "sliding_window".
nn::KvFormat ChooseKvFormat(const ModelConfig& model, EngineConfig::Precision fallback,
                            KvScheme stored);

// Throws Error if `format` skips a layer that the model `name` lacks.
void CheckSkippedLayers(const nn::KvFormat& format, const std::string& name, int layers);

}  // namespace outrider
