#pragma once

#include <span>
#include <string>
#include <string_view>

#include "server/text/tokenizer/tokenizer.h"

namespace outrider {

struct StreamDecoderOptions {
  bool skip_special_tokens = true;
  // Whether the tokens continue a prompt, as a completion does. Otherwise they start a text, as a
  // chat answer does, and a SentencePiece-style tokenizer drops the first token's leading space.
  bool continues_text = false;
  // Special tokens that are never skipped, by their text. They must outlive the decoder.
  std::span<const std::string_view> kept;
};

// Decodes one sequence token by token, in amortized constant time for each. Every piece is valid
// UTF-8, and the pieces of a fresh text join up to exactly what Tokenizer::Decode returns.
// It keeps its own copy of the tokenizer. Use it from one thread at a time.
class StreamDecoder {
 public:
  StreamDecoder(Tokenizer tokenizer, StreamDecoderOptions options);

  // The text that this token settles, which may be empty. An unfinished character is held back. So
  // is a whole run of byte-fallback tokens, such as <0xE2>, since one bad byte spoils all of it.
  std::string Push(TokenId token);

  // Whatever is still held back. Call it once, after the last token.
  std::string Finish();

 private:
  std::string Emit(std::string text);

  Tokenizer tokenizer_;
  bool skip_special_tokens_;
  std::span<const std::string_view> kept_;
  bool at_start_;
  std::string held_;
};

}  // namespace outrider
