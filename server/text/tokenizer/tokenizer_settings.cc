#include "server/text/tokenizer/tokenizer_settings.h"

#include <algorithm>

#include "runtime/checkpoint/files.h"
#include "runtime/checkpoint/json_file.h"

namespace outrider {
namespace {

struct ClassDefault {
  std::string_view tokenizer_class;
  const char* role;
  const char* text;
};

constexpr ClassDefault kClassDefaults[] = {
    {"LlamaTokenizer", "bos_token", "<s>"},
    {"LlamaTokenizer", "eos_token", "</s>"},
    {"LlamaTokenizer", "unk_token", "<unk>"},
    {"Qwen2Tokenizer", "eos_token", "<|endoftext|>"},
    {"Qwen2Tokenizer", "unk_token", "<|endoftext|>"},
    {"Qwen2Tokenizer", "pad_token", "<|endoftext|>"},
    {"GPT2Tokenizer", "bos_token", "<|endoftext|>"},
    {"GPT2Tokenizer", "eos_token", "<|endoftext|>"},
    {"GPT2Tokenizer", "unk_token", "<|endoftext|>"},
    {"GemmaTokenizer", "bos_token", "<bos>"},
    {"GemmaTokenizer", "eos_token", "<eos>"},
    {"GemmaTokenizer", "unk_token", "<unk>"},
    {"GemmaTokenizer", "pad_token", "<pad>"},
    {"GemmaTokenizer", "mask_token", "<mask>"},
};

constexpr const char* kExtraTokenKeys[] = {"additional_special_tokens", "extra_special_tokens"};

boost::json::object ReadSettingsFile(const std::filesystem::path& file) {
  return IsListed(file) ? ReadJsonObject(file) : boost::json::object();
}

}  // namespace

TokenizerSettings::TokenizerSettings(std::filesystem::path folder, std::string_view separator)
    : folder_(std::move(folder)),
      separator_(separator),
      config_(ReadSettingsFile(folder_ / "tokenizer_config.json")) {
  if (!Config()["added_tokens_decoder"].IsAbsent()) return;
  token_map_ = ReadSettingsFile(folder_ / "special_tokens_map.json");
  added_tokens_ = ReadSettingsFile(folder_ / "added_tokens.json");
}

bool TokenizerSettings::IsOfClass(std::string_view name) const {
  return Config()["tokenizer_class"].String("").starts_with(name);
}

JsonField TokenizerSettings::Setting(std::string_view key) const {
  return TokenMap()[key].IsAbsent() ? Config()[key] : TokenMap()[key];
}

std::vector<std::pair<std::string, JsonField>> TokenizerSettings::TokensWithRoles() const {
  std::vector<std::string_view> roles = {"bos_token", "eos_token", "unk_token", "sep_token",
                                         "pad_token", "cls_token", "mask_token"};
  for (const JsonField& file : {Config(), TokenMap()}) {
    for (const std::string_view key : file.Keys()) {
      if (key.ends_with("_token") && std::ranges::count(roles, key) == 0) roles.push_back(key);
    }
  }
  std::vector<std::pair<std::string, JsonField>> tokens;
  for (const std::string_view role : roles) {
    // Flags such as add_bos_token share the suffix, but hold no text.
    const JsonField token = Setting(role);
    if (token.IsSet() && !token.Value()->is_bool()) tokens.emplace_back(role, token);
  }
  for (const char* key : kExtraTokenKeys) {
    const JsonField extra = Setting(key);
    if (!extra.IsObject()) continue;
    for (const std::string_view role : extra.Keys()) tokens.emplace_back(role, extra[role]);
  }
  for (const auto& [role, token] : tokens) {
    if (token.IsString() || (token.IsObject() && token["content"].IsString())) continue;
    token.Fail("must be a string, or an object with a string as its content");
  }
  return tokens;
}

std::vector<JsonField> TokenizerSettings::TokensWithoutRoles() const {
  std::vector<JsonField> tokens;
  for (const JsonField& file : {Config(), TokenMap()}) {
    for (const char* key : kExtraTokenKeys) {
      if (file[key].IsObject()) continue;
      for (JsonField& token : file[key].ItemsIfSet()) tokens.push_back(std::move(token));
    }
  }
  return tokens;
}

std::map<std::string, std::string> TokenizerSettings::TextsByRole() const {
  std::map<std::string, std::string> texts;
  for (const auto& [tokenizer_class, role, text] : kClassDefaults) {
    if (IsOfClass(tokenizer_class) && Setting(role).IsAbsent()) texts[role] = text;
  }
  for (const auto& [role, token] : TokensWithRoles()) {
    texts[role] = (token.IsString() ? token : token["content"]).String();
  }
  return texts;
}

}  // namespace outrider
