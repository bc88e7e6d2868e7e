// What a checkpoint's quantization settings say about the KV cache.
#pragma once

#include <filesystem>
#include <string_view>

#include "runtime/checkpoint/json_field.h"

namespace outrider {

enum class KvScheme {
  kNone,
  // With one stored scale for a layer's keys, and one for its values.
  kFp8,
  kUnsupported
};

// From config.json, or from ModelOpt's hf_quant_config.json. `overrides` are as ConfigFile takes
// them. Throws Error, naming the file and the key, for what is wrongly typed.
KvScheme ReadKvScheme(const std::filesystem::path& folder, std::string_view overrides);

// Whether a quantization_config has a scheme for the KV cache, and leaves the weights as floats.
bool QuantizesOnlyKv(const JsonField& settings);

}  // namespace outrider
