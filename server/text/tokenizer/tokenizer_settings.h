#pragma once

#include <boost/json/value.hpp>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/checkpoint/json_field.h"

namespace outrider {

// tokenizer_config.json, and the older special_tokens_map.json and added_tokens.json. As in
// transformers, those two count only beside a config with no added_tokens_decoder, and then win.
// Fields are valid while it lives. Every method throws Error, naming the file and the field.
class TokenizerSettings {
 public:
  // As of a folder with none of the files.
  TokenizerSettings() = default;
  // `separator` is as JsonField takes it.
  explicit TokenizerSettings(std::filesystem::path folder, std::string_view separator = " ");

  JsonField Config() const { return Field(config_, "tokenizer_config.json"); }
  // Maps tokens to ids.
  JsonField OlderAddedTokens() const { return Field(added_tokens_, "added_tokens.json"); }

  // Whether tokenizer_class is this one, or its fast form.
  bool IsOfClass(std::string_view name) const;

  // Each special token that the files give a role, such as "eos_token", in the order in which new
  // ones get ids. It is a string, or an object with a `content`.
  std::vector<std::pair<std::string, JsonField>> TokensWithRoles() const;
  std::vector<JsonField> TokensWithoutRoles() const;

  // The text for each role, with the defaults of the tokenizer_class.
  std::map<std::string, std::string> TextsByRole() const;

 private:
  JsonField Field(const boost::json::value& document, const char* file) const {
    return {document, folder_ / file, separator_};
  }
  JsonField TokenMap() const { return Field(token_map_, "special_tokens_map.json"); }
  JsonField Setting(std::string_view key) const;

  std::filesystem::path folder_;
  std::string separator_;
  boost::json::value config_ = boost::json::object();
  boost::json::value token_map_ = boost::json::object();
  boost::json::value added_tokens_ = boost::json::object();
};

}  // namespace outrider
