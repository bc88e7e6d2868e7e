#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "outrider/types.h"
#include "server/text/chat_style.h"
#include "server/text/chat_template/chat_template.h"
#include "server/text/request_defaults.h"
#include "server/text/tokenizer/tokenizer.h"

namespace outrider {

// What it takes to turn text into a model's requests, and its tokens into text. Any thread may read
// it.
struct TextModel {
  Tokenizer tokenizer;
  std::optional<ChatTemplate> chat_template;
  std::vector<TokenId> end_tokens;
  int vocabulary = 0;
  // Most tokens of prompt and answer together.
  int context = 0;
  RequestDefaults defaults;
  ChatStyle style;
  // The text for each role, such as eos_token.
  std::map<std::string, std::string> special_tokens;
};

struct TextModelSource {
  std::filesystem::path folder;
  // Changes to its config.json.
  std::string hf_overrides;
  // With the tokenizer and the chat template. Most often `folder` again.
  std::filesystem::path tokenizer_folder;
  // A model with random weights may lack a tokenizer, and then reads bytes.
  bool dummy_weights = false;
  int vocabulary = 0;
  int context = 0;
};

// Throws Error, naming the file and the fault.
TextModel LoadTextModel(const ServerConfig& config, const TextModelSource& source);

}  // namespace outrider
