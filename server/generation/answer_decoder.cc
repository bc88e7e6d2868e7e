#include "server/generation/answer_decoder.h"

#include <algorithm>

namespace outrider {

AnswerDecoder::AnswerDecoder(const Tokenizer& tokenizer, const AnswerOptions& options)
    : decoder_(tokenizer, options.decoding), stop_strings_(options.stop_strings) {}

AnswerPiece AnswerDecoder::Push(const Progress& progress) {
  const bool ends_on_stop_token = progress.end == EndReason::kStopToken;
  AnswerPiece piece;
  for (const TokenId token : progress.tokens) {
    piece.tokens.push_back(token);
    if (ends_on_stop_token && piece.tokens.size() == progress.tokens.size()) break;
    piece.text += stop_strings_.Push(decoder_.Push(token));
    if (stop_strings_.Matched()) break;
  }
  if (progress.end) {
    piece.text += stop_strings_.Push(decoder_.Finish());
    piece.text += stop_strings_.Finish();
    piece.finish = FinishReason::kLength;
  }
  if (ends_on_stop_token || stop_strings_.Matched()) piece.finish = FinishReason::kStop;
  Count(progress, std::ssize(piece.tokens));
  return piece;
}

void AnswerDecoder::Count(const Progress& progress, int64_t kept_tokens) {
  // A step's accepted tokens come first, so a cut keeps at most this many of them.
  const int64_t most_accepted = counts_.speculation.accepted_tokens + kept_tokens;
  counts_.tokens += kept_tokens;
  counts_.speculation = progress.speculation;
  counts_.speculation.accepted_tokens =
      std::min(progress.speculation.accepted_tokens, most_accepted);
}

}  // namespace outrider
