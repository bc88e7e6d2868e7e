#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "outrider/model_shape.h"
#include "outrider/types.h"

namespace outrider {

// Reads the config.json of a Llama, Mistral, Qwen2 or Qwen3 model, with the defaults that
// transformers gives to absent keys. Throws Error, naming the file and the key, for anything that
// is unsupported, wrongly typed or inconsistent.
ModelShape ReadModelShape(const std::filesystem::path& folder);

// For ModelSource's methods of like names. They throw Error in the same way.
ModelShape ReadLlamaShape(const std::filesystem::path& folder, const std::string& section);
std::string ReadConfigJson(const std::filesystem::path& folder);
// ModelShape::stored_type, whatever else config.json says.
DType ReadStoredType(const std::filesystem::path& folder);

// How the checkpoint is quantized: its quantization_config as JSON, or nothing if it is not. Throws
// Error for a malformed file.
std::string ReadStoredFormat(const std::filesystem::path& folder);

// The tokens that end an answer, sorted: every eos_token_id of generation_config.json and
// config.json, and the eos_token of tokenizer_config.json if that file gives its id. An absent file
// adds nothing; a malformed one throws Error.
std::vector<TokenId> ReadEndTokens(const std::filesystem::path& folder);

}  // namespace outrider
