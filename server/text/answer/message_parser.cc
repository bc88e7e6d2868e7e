#include "server/text/answer/message_parser.h"

#include <algorithm>
#include <utility>

namespace outrider {

MessageParser::MessageParser(const MessageOptions& options)
    : thinking_(options.thinking),
      place_(thinking_ == Thinking::kNone ? Place::kAnswer : Place::kStart) {
  if (options.calls) calls_.emplace(*options.calls);
}

MessageEvents MessageParser::Push(std::string_view text, TextEnd end) {
  MessageEvents events;
  held_ += text;
  if (place_ == Place::kStart && !ReadStart(end != TextEnd::kNotYet)) return events;
  if (place_ == Place::kThinking && !ReadThinking(end, events)) return events;
  if (place_ == Place::kAfterThinking && !ReadNewlines()) return events;
  if (calls_) {
    calls_->Push(held_, end, events);
  } else {
    AddText(MessageEvent::Kind::kContent, held_, events);
  }
  held_.clear();
  return events;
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

bool MessageParser::ReadThinking(TextEnd end, MessageEvents& events) {
  const size_t closing = held_.find(kThinkEnd, searched_);
  if (closing == std::string::npos) {
    if (end != TextEnd::kNotYet) {
      EndOpenThought(end, events);
      return false;
    }
    size_t settled = calls_ ? held_.find(calls_->Opening()) : std::string::npos;
    if (settled == std::string::npos) {
      settled = FindUnfinished(held_, kThinkEnd);
      if (calls_) settled = std::min(settled, FindUnfinished(held_, calls_->Opening()));
    }
    AddText(MessageEvent::Kind::kReasoning, std::string_view(held_).substr(0, settled), events);
    held_.erase(0, settled);
    searched_ = held_.size() - std::min(held_.size(), kThinkEnd.size());
    return false;
  }
  AddText(MessageEvent::Kind::kReasoning, std::string_view(held_).substr(0, closing), events);
  held_.erase(0, closing + kThinkEnd.size());
  place_ = Place::kAfterThinking;
  return true;
}

// A model may go from thinking to calls without closing the thought.
void MessageParser::EndOpenThought(TextEnd end, MessageEvents& events) {
  using enum MessageEvent::Kind;
  const size_t opening = calls_ ? held_.find(calls_->Opening()) : std::string::npos;
  MessageEvents calls;
  if (calls_ && opening != std::string::npos) calls_->Push(held_.substr(opening), end, calls);
  if (calls.empty() || calls.back().kind != kCallEnd) return AddText(kReasoning, held_, events);
  held_.resize(opening);
  for (const MessageEvent& event : calls) held_ += event.kind == kContent ? event.text : "";
  AddText(kReasoning, held_, events);
  std::ranges::copy_if(calls, std::back_inserter(events),
                       [](const MessageEvent& event) { return event.kind != kContent; });
}

bool MessageParser::ReadNewlines() {
  for (; newlines_ < kNewlinesAfterThinking && held_.starts_with('\n'); ++newlines_)
    held_.erase(0, 1);
  if (held_.empty()) return false;
  place_ = Place::kAnswer;
  return true;
}

}  // namespace outrider
