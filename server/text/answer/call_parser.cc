#include "server/text/answer/call_parser.h"

#include <algorithm>
#include <utility>

#include "server/text/answer/markup.h"

namespace outrider {
namespace {

size_t CountLeading(std::string_view text, std::string_view bytes) {
  return std::min(text.find_first_not_of(bytes), text.size());
}

}  // namespace

void CallParser::Push(std::string_view text, TextEnd end, MessageEvents& events) {
  held_ += text;
  end_ = end;
  events_ = &events;
  const bool anywhere = options_.after_content && !options_.form->Markup().bare;
  for (bool moved = true; moved;) {
    if (reader_) {
      moved = ReadCalls();
    } else {
      moved = anywhere ? FindOpening() : FindLeadingOpening();
    }
  }
}

bool CallParser::OpenCall(std::string_view name, MessageEvents& events) {
  if (!IsTool(name)) return false;
  events_ = &events;
  Open(0);
  BeginCall(std::string(name));
  return true;
}

bool CallParser::FindOpening() {
  if (follows_call_) held_.erase(0, CountLeading(held_, kSpaces));
  const auto find = [&](std::string_view opening) {
    if (opening.empty()) return held_.size();
    return std::min(held_.find(opening), FindUnfinished(held_, opening));
  };
  const CallMarkup& markup = options_.form->Markup();
  const std::string_view inner = markup.inner_opening;
  const size_t end = std::min({find(markup.opening), find(markup.other_opening), find(inner)});
  const size_t content = std::string_view(held_).substr(0, end).find_last_not_of(kSpaces) + 1;
  Release(content);
  HoldSpaces(end - content);
  const size_t opening = OpeningBytes();
  const bool opens = opening > 0 || (!inner.empty() && held_.starts_with(inner));
  if (opens) {
    Open(opening);
  } else if (IsLast()) {
    // A lone bracket after text is more likely text too.
    EndText(follows_call_ || held_.size() > 1);
  }
  return opens;
}

bool CallParser::FindLeadingOpening() {
  if (!has_content_) {
    if (follows_call_) held_.erase(0, CountLeading(held_, " \t\r\n;,"));
    HoldSpaces(CountLeading(held_, kSpaces));
    const bool bare = options_.form->Markup().bare && held_.starts_with('{');
    if (bare || OpeningBytes() > 0) {
      Open(OpeningBytes());
      return true;
    }
    if (Opening().starts_with(held_) || options_.form->Markup().other_opening.starts_with(held_)) {
      if (IsLast()) EndText(!held_.empty());
      return false;
    }
  }
  Release(held_.size());
  return false;
}

size_t CallParser::OpeningBytes() const {
  const std::string_view other = options_.form->Markup().other_opening;
  if (held_.starts_with(Opening())) return Opening().size();
  return held_.starts_with(other) ? other.size() : 0;
}

void CallParser::Open(size_t opening_bytes) {
  reader_ = options_.form->NewReader();
  next_ = opening_bytes;
  calls_at_opening_ = calls_;
}

bool CallParser::ReadCalls() {
  const Reading reading = reader_->Read(*this);
  const bool has_calls = calls_ > calls_at_opening_;
  if (reading == Reading::kEnded) settled_ = next_;
  if (reading == Reading::kWaiting && IsLast() && (has_calls || end_ == TextEnd::kCutOff)) {
    if (in_call_ && end_ == TextEnd::kWhole) EndCall();
    held_.clear();
    settled_ = 0;
    reader_.reset();
    return false;
  }
  held_.erase(0, settled_);
  next_ -= std::exchange(settled_, 0);
  if (reading == Reading::kWaiting && !IsLast()) return false;
  reader_.reset();
  // The rest is searched again, so that it cannot matter how far the reader had come.
  if (!has_calls) Release(1);
  return true;
}

void CallParser::Release(size_t bytes) {
  if (bytes == 0) return;
  if (follows_call_ && has_content_) spaces_ = "\n";
  AddText(MessageEvent::Kind::kContent, std::exchange(spaces_, {}).append(held_, 0, bytes),
          *events_);
  held_.erase(0, bytes);
  follows_call_ = false;
  has_content_ = true;
}

void CallParser::HoldSpaces(size_t bytes) {
  spaces_.append(held_, 0, bytes);
  held_.erase(0, bytes);
}

void CallParser::EndText(bool may_be_markup) {
  if (may_be_markup && end_ == TextEnd::kCutOff) return;
  held_.insert(0, std::exchange(spaces_, {}));
  Release(held_.size());
}

void CallParser::Skip(size_t bytes) {
  next_ += bytes;
  if (in_call_) settled_ = next_;
}

Match CallParser::AtMarker() const {
  return BeginsWithAny(Rest(), options_.form->Markup().markers);
}

bool CallParser::BeginsATool(std::string_view name) const {
  const auto next = options_.names->lower_bound(name);
  return next != options_.names->end() && next->starts_with(name);
}

const boost::json::value& CallParser::ParametersOf(std::string_view name) const {
  static const boost::json::value none;
  const auto* schema = options_.parameters ? options_.parameters->if_contains(name) : nullptr;
  return schema != nullptr ? *schema : none;
}

void CallParser::BeginCall(std::string name) {
  ++calls_;
  in_call_ = follows_call_ = true;
  has_arguments_ = false;
  settled_ = next_;
  spaces_.clear();
  if (IsTold()) events_->push_back({MessageEvent::Kind::kCall, std::move(name)});
}

void CallParser::AddArguments(std::string_view text) {
  has_arguments_ |= !text.empty();
  if (IsTold()) AddText(MessageEvent::Kind::kArguments, text, *events_);
}

void CallParser::EndCall() {
  if (!has_arguments_) AddArguments("{}");
  in_call_ = false;
  if (IsTold()) events_->push_back({MessageEvent::Kind::kCallEnd});
}

}  // namespace outrider
