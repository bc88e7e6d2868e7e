#pragma once

#include <optional>
#include <vector>

#include "runtime/checkpoint/json_field.h"
#include "server/text/tokenizer/added_tokens.h"
#include "server/text/tokenizer/bpe.h"
#include "server/text/tokenizer/decoder.h"
#include "server/text/tokenizer/normalizer.h"
#include "server/text/tokenizer/post_processor.h"
#include "server/text/tokenizer/pre_tokenizer.h"
#include "server/text/tokenizer/token_names.h"
#include "server/text/tokenizer/tokenizer_settings.h"

namespace outrider {

// The parts of a Tokenizer, which shares them as const. It keeps no reference to the JSON.
struct TokenizerPipeline {
  // Takes the root of tokenizer.json. Throws Error.
  TokenizerPipeline(const JsonField& tokenizer, const TokenizerSettings& settings);

  // Appends the tokens of valid UTF-8, without those of the post-processor.
  void Encode(std::string_view text, std::vector<TokenId>& out) const;

  // An undefined id has no bytes.
  const DecodedToken& Decoded(TokenId id) const;

  Bpe model;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  Decoder decoder;
  PostProcessor post_processor;
  // The model's tokens and the added ones.
  TokenNames names;
  std::optional<TokenId> end_token;
  AddedTokenFinder original_tokens;
  AddedTokenFinder normalized_tokens;
  std::vector<DecodedToken> decoded;
  // What the ids past the end decode to, in rotation.
  std::vector<DecodedToken> fillers;
  DecodedToken nothing;
};

}  // namespace outrider
