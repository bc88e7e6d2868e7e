#include "server/text/tokenizer/pipeline.h"

#include "server/text/tokenizer/fields.h"
#include "server/text/tokenizer/tokenizer_config.h"

namespace outrider {
namespace {

AddedTokens ReadAddedTokens(const JsonField& list, TokenNames& names) {
  AddedTokens added;
  for (const JsonField& field : list.ItemsIfSet()) {
    const TokenId id = ReadTokenId(field["id"]);
    added[id] = AddedToken::Read(field);
    names.Add(added[id].content, id, field);
  }
  return added;
}

}  // namespace

// "truncation" and "padding" are left over from training. transformers turns them off too.
TokenizerPipeline::TokenizerPipeline(const JsonField& tokenizer, const TokenizerSettings& settings)
    : model(tokenizer["model"]),
      normalizer(tokenizer["normalizer"]),
      pre_tokenizer(tokenizer["pre_tokenizer"]),
      decoder(tokenizer["decoder"]),
      names(model.Names()) {
  AddedTokens added = ReadAddedTokens(tokenizer["added_tokens"], names);
  AddConfigTokens(settings, names, added);
  if (const auto texts = settings.TextsByRole(); texts.contains("eos_token")) {
    end_token = names.Find(texts.at("eos_token"));
  }
  post_processor = PostProcessor::Read(tokenizer["post_processor"], names.Size());

  decoded.reserve(names.Size());
  for (TokenId id = 0; id < names.Size(); ++id) decoded.push_back(decoder.Decode(names.Name(id)));
  for (auto& [id, token] : added) {
    if (token.normalized) token.content = normalizer.Apply(token.content);
    decoded[id] = decoder.Decode(token.content);
    decoded[id].special = token.special;
    if (token.content.empty()) continue;
    (token.normalized ? normalized_tokens : original_tokens).Add(id, token);
  }
}

void TokenizerPipeline::Encode(std::string_view text, std::vector<TokenId>& out) const {
  const PieceSink encode_word = [&](std::string_view word) { model.Encode(word, out); };
  original_tokens.Split(text, out, [&](std::string_view original, size_t outer_offset) {
    const std::string normalized = normalizer.Apply(original);
    normalized_tokens.Split(normalized, out, [&](std::string_view plain, size_t inner_offset) {
      pre_tokenizer.Split(plain, outer_offset == 0 && inner_offset == 0, encode_word);
    });
  });
}

const DecodedToken& TokenizerPipeline::Decoded(TokenId id) const {
  if (id < 0) return nothing;
  if (id < std::ssize(decoded)) return decoded[id];
  return fillers.empty() ? nothing : fillers[id % fillers.size()];
}

}  // namespace outrider
