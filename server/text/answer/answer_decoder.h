#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/engine/progress.h"
#include "server/text/answer/stop_strings.h"
#include "server/text/answer/stretch_reader.h"
#include "server/text/tokenizer/stream_decoder.h"

namespace outrider {

struct AnswerOptions {
  StreamDecoderOptions decoding;
  // They apply outside thoughts and their markup, unless one has the end of a thought in it.
  StopList stop_strings;
  Thinking thinking = Thinking::kNone;
  const ThoughtForm* thought_form = &kThinkTags;
  bool has_grammar = false;
  // A stop string that one of this many first tokens completes is passed over.
  int min_tokens = 0;
  // Whether the stop string or token that ends the answer stays in its text.
  bool keep_stop = false;
  // For a request that only scores its prompt: the one token that the engine makes is dropped.
  bool empty = false;
};

enum class FinishReason { kStop, kLength };

// A stretch of an answer. Its text is valid UTF-8, and may lag behind its tokens.
struct AnswerPiece {
  std::string text;
  std::vector<TokenId> tokens;
  // One for each token, if the request asked.
  std::vector<TokenLogprobs> logprobs;
  // Set in the last piece.
  std::optional<FinishReason> finish;
  std::optional<std::string> stop_string;

  void Append(AnswerPiece next);
  TextEnd End() const;
};

// Covers the pieces so far, and nothing that the engine made past a stop string.
struct AnswerCounts {
  int64_t tokens = 0;
  SpeculationCounts speculation;
  // Of the prompt.
  int64_t cached_tokens = 0;
  // Those in a thought, with its markers.
  int64_t reasoning_tokens = 0;
  // Of the tokens that were drafted from the request's prediction.
  int64_t accepted_predictions = 0;
  int64_t rejected_predictions = 0;
};

// Turns one request's progress into what its client sees. For one thread at a time.
class AnswerDecoder {
 public:
  AnswerDecoder(const Tokenizer& tokenizer, const AnswerOptions& options);

  // A stop token counts, even if it adds no text. A stop string finishes the answer at the token
  // that completes it; the caller then cancels the request. Call it no more after the last piece.
  AnswerPiece Push(const Progress& progress);

  const AnswerCounts& Counts() const { return counts_; }

 private:
  // Returns what is now sure to be in the text.
  std::string Settle(const std::string& text, bool may_stop, bool last);
  void Count(const Progress& progress, int64_t kept_tokens);

  AnswerOptions options_;
  StreamDecoder decoder_;
  StopStrings stop_strings_;
  std::unique_ptr<StretchReader> stretches_;
  bool stops_in_thoughts_;
  AnswerCounts counts_;
};

}  // namespace outrider
