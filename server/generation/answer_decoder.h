#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/progress.h"
#include "server/generation/stop_strings.h"
#include "server/tokenizer/stream_decoder.h"

namespace outrider {

struct AnswerOptions {
  StreamDecoderOptions decoding;
  std::vector<std::string> stop_strings;
};

enum class FinishReason { kStop, kLength };

// A stretch of an answer. Its text is valid UTF-8, and may lag behind its tokens.
struct AnswerPiece {
  std::string text;
  std::vector<TokenId> tokens;
  // Set in the last piece.
  std::optional<FinishReason> finish;
};

// Covers the pieces so far, and nothing that the engine made past a stop string.
struct AnswerCounts {
  int64_t tokens = 0;
  SpeculationCounts speculation;
};

// Turns one request's progress into what its client sees. For one thread at a time.
class AnswerDecoder {
 public:
  AnswerDecoder(const Tokenizer& tokenizer, const AnswerOptions& options);

  // A stop token counts, but adds no text. A stop string finishes the answer at the token that
  // completes it; the caller then cancels the request. Call it no more after the last piece.
  AnswerPiece Push(const Progress& progress);

  const AnswerCounts& Counts() const { return counts_; }

 private:
  void Count(const Progress& progress, int64_t kept_tokens);

  StreamDecoder decoder_;
  StopStrings stop_strings_;
  AnswerCounts counts_;
};

}  // namespace outrider
