#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "outrider/types.h"

namespace outrider {

struct TokenizerPipeline;

// Turns text into token ids and back, as Hugging Face's `tokenizers` does for BPE models.
// Immutable and thread-safe. Copies share their tables, so they are cheap.
class Tokenizer {
 public:
  // Reads the folder's tokenizer.json, and its TokenizerSettings. Throws Error, naming the file
  // and the field, if one is malformed or uses an unsupported component.
  static Tokenizer Load(const std::filesystem::path& folder);

  // A stand-in for a model that has no tokenizer. Ids 0 to 255 are bytes, and every higher id
  // decodes to one printable ASCII character, so that random weights still show text.
  static Tokenizer Bytes();

  // `add_special_tokens` adds what the model expects around a text, such as BOS. Special tokens
  // spelled out in `text` are always recognized. Throws Error if `text` is not valid UTF-8.
  std::vector<TokenId> Encode(std::string_view text, bool add_special_tokens) const;

  // As Encode, if that gives at most `enough` tokens. Otherwise it may encode only a beginning of
  // the text that has more, and takes a time that grows with that.
  std::vector<TokenId> EncodeBeginning(std::string_view text, bool add_special_tokens,
                                       size_t enough) const;

  // Always valid UTF-8: bytes that form no character become U+FFFD. Undefined ids add nothing.
  std::string Decode(std::span<const TokenId> tokens, bool skip_special_tokens) const;

  // The id of a token as tokenizer.json spells it, such as "<|im_end|>".
  std::optional<TokenId> Find(std::string_view token) const;

  // The eos_token of its settings.
  std::optional<TokenId> EndToken() const;

  // The token as tokenizer.json spells it, such as "Ġhello" or "<0x0A>". Always valid UTF-8, and
  // empty for an undefined id. The stand-in spells its tokens as a byte-level vocabulary does.
  std::string Spelling(TokenId token) const;

  // What the token stands for in the middle of a text, which may be part of a character. Empty for
  // an undefined id. The view lasts as long as this tokenizer or any copy of it.
  std::string_view TokenBytes(TokenId token) const;

  // Whether `skip_special_tokens` drops the token.
  bool IsSpecial(TokenId token) const;

  // One more than the highest id defined. A model's vocabulary may be padded beyond it.
  int Size() const;

 private:
  friend class StreamDecoder;

  explicit Tokenizer(std::shared_ptr<const TokenizerPipeline> pipeline);

  std::shared_ptr<const TokenizerPipeline> pipeline_;
};

}  // namespace outrider
