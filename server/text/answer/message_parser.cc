#include "server/text/answer/message_parser.h"

#include <algorithm>
#include <utility>

namespace outrider {

MessageParser::MessageParser(const MessageOptions& options)
    : thinking_(options.thinking),
      place_(thinking_ == Thinking::kNone ? Place::kAnswer : Place::kStart) {
  if (options.calls) calls_.emplace(*options.calls);
}

MessagePiece MessageParser::Push(std::string_view text, bool last) {
  MessagePiece piece;
  held_ += text;
  if (place_ == Place::kStart && !ReadStart(last)) return piece;
  if (place_ == Place::kThinking && !ReadThinking(last, piece)) return piece;
  if (place_ == Place::kAfterThinking && !ReadNewlines()) return piece;
  if (calls_) {
    calls_->Push(held_, last, piece);
  } else {
    piece.content = held_;
  }
  held_.clear();
  return piece;
}

bool MessageParser::ReadStart(bool last) {
  const size_t first = std::min(held_.find_first_not_of(kSpaces), held_.size());
  const std::string_view text = std::string_view(held_).substr(first);
  const bool begins = text.starts_with(kThinkBegin);
  if (!begins && !last && kThinkBegin.starts_with(text)) return false;
  if (begins) held_.erase(0, first + kThinkBegin.size());
  place_ = begins || thinking_ == Thinking::kBegun ? Place::kThinking : Place::kAnswer;
  return true;
}

bool MessageParser::ReadThinking(bool last, MessagePiece& piece) {
  const size_t end = held_.find(kThinkEnd, searched_);
  if (end == std::string::npos) {
    if (last) {
      EndOpenThought(piece);
      return false;
    }
    size_t settled = calls_ ? held_.find(kCallBegin) : std::string::npos;
    if (settled == std::string::npos) {
      settled = std::min(FindUnfinished(held_, kThinkEnd), FindUnfinished(held_, kCallBegin));
    }
    piece.reasoning = held_.substr(0, settled);
    held_.erase(0, settled);
    searched_ = held_.size() - std::min(held_.size(), kThinkEnd.size());
    return false;
  }
  piece.reasoning = held_.substr(0, end);
  held_.erase(0, end + kThinkEnd.size());
  place_ = Place::kAfterThinking;
  return true;
}

// A model may go from thinking to calls without closing the thought.
void MessageParser::EndOpenThought(MessagePiece& piece) {
  const size_t first_call = held_.find(kCallBegin);
  if (calls_ && first_call != std::string::npos && EndsWith(held_, kCallEnd)) {
    MessagePiece rest;
    calls_->Push(held_.substr(first_call), /*last=*/true, rest);
    if (!rest.calls.empty()) held_.replace(first_call, std::string::npos, rest.content);
    piece.calls = std::move(rest.calls);
  }
  piece.reasoning = std::exchange(held_, {});
}

bool MessageParser::ReadNewlines() {
  for (; newlines_ < kNewlinesAfterThinking && held_.starts_with('\n'); ++newlines_)
    held_.erase(0, 1);
  if (held_.empty()) return false;
  place_ = Place::kAnswer;
  return true;
}

}  // namespace outrider
