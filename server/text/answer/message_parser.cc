#include "server/text/answer/message_parser.h"

#include <algorithm>
#include <utility>

#include "server/text/answer/markup.h"

namespace outrider {
namespace {

std::vector<std::string_view> OpeningsOf(const std::optional<CallOptions>& calls) {
  if (!calls) return {};
  const CallMarkup& markup = calls->form->Markup();
  std::vector<std::string_view> openings = {markup.opening, markup.other_opening,
                                            markup.inner_opening, markup.bare ? "{" : ""};
  std::erase(openings, "");
  return openings;
}

}  // namespace

MessageParser::MessageParser(const MessageOptions& options)
    : stretches_(NewStretchReader({options.thought_form, options.thinking, options.has_grammar,
                                   OpeningsOf(options.calls)})),
      has_headers_(options.thought_form->HasHeaders()) {
  if (options.calls) calls_.emplace(*options.calls);
}

MessageEvents MessageParser::Push(std::string_view text, TextEnd end) {
  MessageEvents events;
  for (const Stretch& stretch : stretches_->Push(text, end)) {
    switch (stretch.kind) {
      case Stretch::Kind::kMarkup:
        AddMarkup(events);
        break;
      case Stretch::Kind::kCutMarkup:
        break;
      case Stretch::Kind::kThought:
        AddThought(stretch.text, events);
        break;
      case Stretch::Kind::kAnswer:
        AddAnswer(stretch.text, events);
        break;
      case Stretch::Kind::kRecipient:
        AddRecipient(stretch.text, events);
        break;
    }
  }
  if (end == TextEnd::kNotYet) return events;
  if (in_thought_) EndOpenThought(end, events);
  if (in_answer_ && calls_) calls_->Push("", end, events);
  return events;
}

void MessageParser::AddThought(std::string_view text, MessageEvents& events) {
  if (!std::exchange(in_thought_, true) && std::exchange(has_thought_, true)) held_ += '\n';
  held_ += text;
  size_t settled = held_.size();
  if (calls_ && !calls_->Opening().empty()) {
    settled = held_.find(calls_->Opening());
    if (settled == std::string::npos) settled = FindUnfinished(held_, calls_->Opening());
  }
  AddText(MessageEvent::Kind::kReasoning, std::string_view(held_).substr(0, settled), events);
  held_.erase(0, settled);
}

void MessageParser::AddAnswer(std::string_view text, MessageEvents& events) {
  if (!std::exchange(in_answer_, true) && std::exchange(has_answer_, true) && has_headers_) {
    AddAnswer("\n", events);
  }
  if (calls_) return calls_->Push(text, TextEnd::kNotYet, events);
  AddText(MessageEvent::Kind::kContent, text, events);
}

void MessageParser::AddRecipient(std::string_view recipient, MessageEvents& events) {
  const size_t prefix =
      recipient.starts_with(harmony::kToolPrefix) ? harmony::kToolPrefix.size() : 0;
  in_answer_ = calls_ && calls_->OpenCall(recipient.substr(prefix), events);
  if (!in_answer_) AddAnswer(std::string("to=").append(recipient).append(" "), events);
}

void MessageParser::AddMarkup(MessageEvents& events) {
  in_thought_ = false;
  AddText(MessageEvent::Kind::kReasoning, std::exchange(held_, {}), events);
  if (std::exchange(in_answer_, false) && calls_) calls_->Push("", TextEnd::kWhole, events);
}

// A model may go from thinking to calls without closing the thought.
void MessageParser::EndOpenThought(TextEnd end, MessageEvents& events) {
  using enum MessageEvent::Kind;
  MessageEvents calls;
  if (calls_ && !held_.empty()) calls_->Push(held_, end, calls);
  if (calls.empty() || calls.back().kind != kCallEnd) return AddText(kReasoning, held_, events);
  for (const MessageEvent& event : calls) {
    if (event.kind == kContent) AddText(kReasoning, event.text, events);
  }
  std::ranges::copy_if(calls, std::back_inserter(events),
                       [](const MessageEvent& event) { return event.kind != kContent; });
}

}  // namespace outrider
