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

std::vector<JsonField> NamedSpecialTokens(const JsonField& config) {
  std::vector<JsonField> tokens;
  for (const char* key : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token",
                          "cls_token", "mask_token"}) {
    if (config[key].IsSet()) tokens.push_back(config[key]);
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    const JsonField extra = config[key];
    if (extra.IsObject()) {
      for (const std::string_view name : extra.Keys()) tokens.push_back(extra[name]);
    } else {
      for (JsonField& token : extra.ItemsIfSet()) tokens.push_back(std::move(token));
    }
  }
  return tokens;
}

}  // namespace

void AddConfigTokens(const JsonField& config, TokenNames& names, AddedTokens& added) {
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
  for (const JsonField& field : NamedSpecialTokens(config)) {
    AddedToken token =
        field.IsString() ? AddedToken{std::string(field.String())} : AddedToken::Read(field);
    token.special = true;
    if (!token.content.empty()) added.emplace(id_for(token, field), token);
  }
}

void ApplyLlamaSpacing(const JsonField& config, boost::json::object& tokenizer) {
  const JsonField name = config["tokenizer_class"];
  if (!name.String("").starts_with("LlamaTokenizer")) return;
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

}  // namespace outrider
