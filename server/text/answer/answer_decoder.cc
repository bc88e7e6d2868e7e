#include "server/text/answer/answer_decoder.h"

#include <algorithm>
#include <utility>

namespace outrider {

void AnswerPiece::Append(AnswerPiece next) {
  text += next.text;
  tokens.insert(tokens.end(), next.tokens.begin(), next.tokens.end());
  logprobs.insert(logprobs.end(), next.logprobs.begin(), next.logprobs.end());
  sources.insert(sources.end(), next.sources.begin(), next.sources.end());
  finish = next.finish;
  stop_string = std::move(next.stop_string);
}

std::vector<AnswerPiece> AnswerPiece::ByToken() const {
  std::vector<AnswerPiece> pieces;
  for (size_t i = 0, begin = 0; i < tokens.size(); begin += sources[i++].text_bytes) {
    pieces.push_back({.text = text.substr(begin, sources[i].text_bytes),
                      .tokens = {tokens[i]},
                      .sources = {sources[i]}});
    if (!logprobs.empty()) pieces.back().logprobs = {logprobs[i]};
  }
  pieces.back().finish = finish;
  pieces.back().stop_string = stop_string;
  return pieces;
}

TextEnd AnswerPiece::End() const {
  if (!finish) return TextEnd::kNotYet;
  return finish == FinishReason::kLength || stop_string ? TextEnd::kCutOff : TextEnd::kWhole;
}

AnswerDecoder::AnswerDecoder(const Tokenizer& tokenizer, const AnswerOptions& options)
    : options_(options),
      decoder_(tokenizer, options.decoding),
      stop_strings_(options.stop_strings),
      stretches_(NewStretchReader({options.thought_form, options.thinking, options.has_grammar})),
      stops_in_thoughts_(options.stop_strings &&
                         std::ranges::any_of(*options.stop_strings, [&](const std::string& stop) {
                           return stop.find(options.thought_form->end) != std::string::npos;
                         })) {}

std::string AnswerDecoder::Settle(const std::string& text, bool may_stop, bool last) {
  const bool was_thinking = stretches_->IsThinking();
  const auto stretches = stretches_->Push(text, last ? TextEnd::kWhole : TextEnd::kNotYet);
  if (!last && (was_thinking || stretches_->IsThinking())) ++counts_.reasoning_tokens;
  if (stops_in_thoughts_) return stop_strings_.Push(text, may_stop);
  std::string settled;
  for (const Stretch& stretch : stretches) {
    if (stretch.kind == Stretch::Kind::kAnswer) {
      settled += stop_strings_.Push(stretch.text, may_stop);
    } else if (stretch.kind != Stretch::Kind::kRecipient && !stop_strings_.Match()) {
      settled += stop_strings_.Finish() + stretch.text;
    }
  }
  return settled;
}

AnswerPiece AnswerDecoder::Push(const Progress& progress) {
  counts_.cached_tokens = progress.cached_tokens;
  if (options_.empty) return {.finish = FinishReason::kLength};
  const bool ends_on_stop_token = progress.end == EndReason::kStopToken;
  AnswerPiece piece;
  const auto add_text = [&](const std::string& text, bool last) {
    const bool may_stop = counts_.tokens + std::ssize(piece.tokens) > options_.min_tokens;
    piece.text += Settle(text, may_stop, last);
  };
  size_t sourced_bytes = 0;
  const auto add_source = [&] {
    if (options_.proposer_names == nullptr || piece.tokens.empty()) return;
    // A step's accepted tokens come first.
    const bool drafted = std::ssize(piece.tokens) <= progress.draft.accepted;
    piece.sources.push_back(
        {drafted ? Drafter(progress.draft) : "", piece.text.size() - sourced_bytes});
    sourced_bytes = piece.text.size();
  };
  for (const TokenId token : progress.tokens) {
    add_source();  // Of the token before, whose text is now known.
    piece.tokens.push_back(token);
    const bool is_stop_token = ends_on_stop_token && piece.tokens.size() == progress.tokens.size();
    if (!is_stop_token || options_.keep_stop) add_text(decoder_.Push(token), false);
    if (stop_strings_.Match()) break;
  }
  if (progress.end) {
    add_text(decoder_.Finish(), true);
    piece.text += stop_strings_.Finish();
    piece.finish = ends_on_stop_token ? FinishReason::kStop : FinishReason::kLength;
  }
  if (const std::optional<std::string_view> match = stop_strings_.Match()) {
    piece.finish = FinishReason::kStop;
    piece.stop_string = *match;
    if (options_.keep_stop) piece.text += *match;
  }
  add_source();
  if (!progress.logprobs.empty()) {
    piece.logprobs.assign(progress.logprobs.begin(),
                          progress.logprobs.begin() + std::ssize(piece.tokens));
  }
  Count(progress, std::ssize(piece.tokens));
  return piece;
}

std::string_view AnswerDecoder::Drafter(const RequestReport& draft) const {
  if (draft.source == DraftSource::kProposer) return options_.proposer_names->at(draft.proposer);
  return draft.source == DraftSource::kGrammar ? "grammar" : "prediction";
}

void AnswerDecoder::Count(const Progress& progress, int64_t kept_tokens) {
  // A step's accepted tokens come first, so a cut keeps at most this many of them.
  const int64_t most_accepted = counts_.speculation.accepted_tokens + kept_tokens;
  const int64_t predicted_rightly = std::min<int64_t>(progress.predicted_rightly, kept_tokens);
  counts_.accepted_predictions += predicted_rightly;
  counts_.rejected_predictions += progress.predicted - predicted_rightly;
  counts_.tokens += kept_tokens;
  counts_.speculation = progress.speculation;
  counts_.speculation.accepted_tokens =
      std::min(progress.speculation.accepted_tokens, most_accepted);
}

}  // namespace outrider
