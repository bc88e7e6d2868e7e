// What a model's folder says about it. `overrides` are as ConfigFile takes them. All of it throws
// Error, naming the file and the key, for what is unsupported, wrongly typed or inconsistent.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "outrider/types.h"
#include "runtime/checkpoint/json_field.h"

namespace outrider {

// Far above any real vocabulary.
inline constexpr int kMostTokens = 1 << 24;

// For ModelSource::ConfigJson.
std::string ReadConfigJson(const std::filesystem::path& folder, std::string_view overrides);
// ModelShape::stored_type, whatever else config.json says.
DType ReadStoredType(const JsonField& config);
DType ReadStoredType(const std::filesystem::path& folder, std::string_view overrides);

// How the weights are quantized: the quantization_config as JSON, or nothing if they are not.
std::string ReadStoredFormat(const std::filesystem::path& folder, std::string_view overrides);

// Every eos_token_id of generation_config.json and config.json, sorted. An absent file adds
// nothing.
std::vector<TokenId> ReadEndTokens(const std::filesystem::path& folder,
                                   std::string_view overrides = {});

}  // namespace outrider
