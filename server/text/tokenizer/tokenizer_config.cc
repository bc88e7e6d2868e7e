#include "server/text/tokenizer/tokenizer_config.h"

#include <charconv>
#include <map>

#include "server/text/tokenizer/fields.h"

namespace outrider {
namespace {

std::map<int, JsonField> SortedById(const JsonField& tokens) {
  std::map<int, JsonField> sorted;
  if (!tokens.IsSet()) return sorted;
  for (const std::string_view key : tokens.Keys()) {
    int id = 0;
    const auto [end, error] = std::from_chars(key.begin(), key.end(), id);
    if (error != std::errc() || end != key.end()) tokens[key].Fail("the key must be a token id");
    sorted.emplace(id, tokens[key]);
  }
  return sorted;
}

std::map<TokenId, std::string_view> NamesById(const JsonField& ids) {
  std::map<TokenId, std::string_view> sorted;
  for (const std::string_view name : ids.Keys()) sorted.emplace(ReadTokenId(ids[name]), name);
  return sorted;
}

AddedToken ReadSpecialToken(const JsonField& field) {
  AddedToken token =
      field.IsString() ? AddedToken{std::string(field.String())} : AddedToken::Read(field);
  token.special = true;
  return token;
}

// Older files have a normalizer that marks the start of every stretch of text.
void ApplyLlamaSpacing(const JsonField& config, boost::json::object& tokenizer) {
  const boost::json::value old_normalizer = {
      {"type", "Sequence"},
      {"normalizers",
       {{{"type", "Prepend"}, {"prepend", "▁"}},
        {{"type", "Replace"}, {"pattern", {{"String", " "}}}, {"content", "▁"}}}}};
  if (tokenizer["normalizer"] != old_normalizer || !tokenizer["pre_tokenizer"].is_null()) return;

  const bool prefix = config["add_prefix_space"].Boolean(true);
  const char* scheme = config["legacy"].Boolean(false) ? "always" : "first";
  tokenizer["normalizer"] = nullptr;
  tokenizer["pre_tokenizer"] = {{"type", "Metaspace"},
                                {"replacement", "▁"},
                                {"prepend_scheme", prefix ? scheme : "never"},
                                {"split", false}};
  if (prefix) return;
  tokenizer["decoder"] = {{"type", "Sequence"},
                          {"decoders",
                           {{{"type", "Replace"}, {"pattern", {{"String", "▁"}}}, {"content", " "}},
                            {{"type", "ByteFallback"}},
                            {{"type", "Fuse"}}}}};
}

void SetByteLevelPrefix(bool prefix, boost::json::value& pre_tokenizer) {
  boost::json::object* step = pre_tokenizer.if_object();
  if (step == nullptr) return;
  if ((*step)["type"] == "ByteLevel") (*step)["add_prefix_space"] = prefix;
  boost::json::value* steps = step->if_contains("pretokenizers");
  if (steps == nullptr || !steps->is_array()) return;
  for (boost::json::value& inner : steps->get_array()) SetByteLevelPrefix(prefix, inner);
}

}  // namespace

void AddConfigTokens(const TokenizerSettings& settings, TokenNames& names, AddedTokens& added) {
  const JsonField config = settings.Config();
  if (config["split_special_tokens"].Boolean(false)) Refuse(config["split_special_tokens"]);
  const auto id_for = [&](const AddedToken& token, const JsonField& source) {
    const TokenId id = names.Find(token.content).value_or(names.Size());
    names.Add(token.content, id, source);
    return id;
  };
  for (const auto& [order, field] : SortedById(config["added_tokens_decoder"])) {
    AddedToken token = AddedToken::Read(field);
    AddedToken& known = added[id_for(token, field)];
    token.special |= known.special;
    known = std::move(token);
  }
  // These take their ids first, and are ordinary unless they are listed as special below.
  AddedTokens older;
  const JsonField older_ids = settings.OlderAddedTokens();
  for (const auto& [order, name] : NamesById(older_ids)) {
    const AddedToken token = {.content = std::string(name), .normalized = true};
    if (!name.empty()) older.emplace(id_for(token, older_ids[name]), token);
  }
  for (const auto& [role, field] : settings.TokensWithRoles()) {
    const AddedToken token = ReadSpecialToken(field);
    if (token.content.empty()) continue;
    added.emplace(id_for(token, field), token).first->second.special = true;
  }
  for (const JsonField& field : settings.TokensWithoutRoles()) {
    const AddedToken token = ReadSpecialToken(field);
    if (!token.content.empty()) added.emplace(id_for(token, field), token);
  }
  added.merge(older);
}

void ApplySpacing(const TokenizerSettings& settings, boost::json::object& tokenizer) {
  if (settings.IsOfClass("LlamaTokenizer")) ApplyLlamaSpacing(settings.Config(), tokenizer);
  const JsonField prefix = settings.Config()["add_prefix_space"];
  if (prefix.IsSet() &&
      (settings.IsOfClass("GPT2Tokenizer") || settings.IsOfClass("Qwen2Tokenizer"))) {
    SetByteLevelPrefix(prefix.Boolean(false), tokenizer["pre_tokenizer"]);
  }
}

}  // namespace outrider
