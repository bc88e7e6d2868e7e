#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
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
  // If set, pieces have their tokens' sources. In the engine's order; they must outlive the pieces.
  const std::vector<std::string>* proposer_names = nullptr;
};

enum class FinishReason { kStop, kLength };

struct TokenSource {
  // A proposer's name, "grammar" or "prediction" for an accepted draft; else empty.
  std::string_view drafter;
  // How much of the text was settled with this token.
  size_t text_bytes = 0;
};

// A stretch of an answer. Its text is valid UTF-8, and may lag behind its tokens.
struct AnswerPiece {
  std::string text;
  std::vector<TokenId> tokens;
  // One for each token, if the request asked.
  std::vector<TokenLogprobs> logprobs;
  // Set in the last piece.
  std::optional<FinishReason> finish;
  std::optional<std::string> stop_string;
  // One for each token, if AnswerOptions has proposer_names.
  std::vector<TokenSource> sources;

  void Append(AnswerPiece next);
  // A piece for each token, which Append would join into this one. It must have sources.
  std::vector<AnswerPiece> ByToken() const;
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
  std::string_view Drafter(const RequestReport& draft) const;
  void Count(const Progress& progress, int64_t kept_tokens);

  AnswerOptions options_;
  StreamDecoder decoder_;
  StopStrings stop_strings_;
  std::unique_ptr<StretchReader> stretches_;
  bool stops_in_thoughts_;
  AnswerCounts counts_;
};

}  // namespace outrider
