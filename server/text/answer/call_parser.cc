#include "server/text/answer/call_parser.h"

#include <algorithm>
#include <boost/algorithm/string/trim.hpp>

#include "server/text/json.h"

namespace outrider {
namespace {

namespace json = boost::json;

constexpr size_t kNone = std::string::npos;
constexpr size_t kMaxCallDepth = 256;

size_t Skip(std::string_view text, std::string_view bytes, size_t from = 0) {
  return std::min(text.find_first_not_of(bytes, from), text.size());
}

json::value Parse(std::string_view text) { return ParseJsonOrNull(text, {kMaxCallDepth}); }

}  // namespace

void CallParser::Push(std::string_view text, bool last, MessagePiece& piece) {
  held_ += text;
  for (bool moved = true; moved;) {
    switch (place_) {
      case Place::kText:
        moved = options_.form == CallForm::kHermes && options_.after_content
                    ? ReadText(last, piece)
                    : ReadLeadingText(last);
        break;
      case Place::kCall:
        moved = ReadCall(last, piece);
        break;
      case Place::kCallEnd:
        moved = ReadCallEnd(last);
        break;
      case Place::kOnlyContent:
        return Release(held_.size(), piece);
    }
  }
}

bool CallParser::ReadText(bool last, MessagePiece& piece) {
  if (follows_call_) held_.erase(0, Skip(held_, kSpaces));
  const size_t marker = held_.find(kCallBegin);
  if (marker == kNone && last) {
    Release(held_.size(), piece);
    return false;
  }
  const size_t end = marker != kNone ? marker : FindUnfinished(held_, kCallBegin);
  const size_t content = std::string_view(held_).substr(0, end).find_last_not_of(kSpaces) + 1;
  Release(content, piece);
  if (marker != kNone) BeginCall(marker - content + kCallBegin.size());
  return marker != kNone;
}

bool CallParser::ReadLeadingText(bool last) {
  if (follows_call_) held_.erase(0, Skip(held_, " \t\r\n;,"));
  const bool hermes = options_.form == CallForm::kHermes;
  const std::string_view marker = hermes ? kCallBegin : kPythonTag;
  const size_t first = Skip(held_, kSpaces);
  const std::string_view text = std::string_view(held_).substr(first);
  if (text.starts_with(marker)) {
    BeginCall(first + marker.size());
  } else if (!hermes && text.starts_with('{')) {
    BeginCall(first);
  } else if (!last && marker.starts_with(text)) {
    return false;
  } else {
    place_ = Place::kOnlyContent;
  }
  return true;
}

void CallParser::BeginCall(size_t offset) {
  scan_ = {.begin = offset, .next = offset};
  place_ = Place::kCall;
}

bool CallParser::ReadCall(bool last, MessagePiece& piece) {
  const size_t first = Skip(held_, kSpaces, scan_.begin);
  const bool is_object = first == held_.size() || held_[first] == '{';
  const bool closed = is_object && ScanToClose();
  if (is_object && !closed && !last) return false;

  const bool hermes = options_.form == CallForm::kHermes;
  if (std::optional<ToolCall> call = closed ? ParseCall() : std::nullopt) {
    if (calls_++ == 0 || options_.several) piece.calls.push_back(std::move(*call));
    held_.erase(0, scan_.next);
    follows_call_ = true;
    place_ = hermes ? Place::kCallEnd : Place::kText;
  } else {
    Release(scan_.next, piece);
    place_ = hermes && options_.after_content ? Place::kText : Place::kOnlyContent;
  }
  return true;
}

bool CallParser::ScanToClose() {
  while (scan_.next < held_.size()) {
    const size_t offset = scan_.next++;
    const char byte = held_[offset];
    if (scan_.in_string) {
      scan_.in_string = scan_.escaped || byte != '"';
      scan_.escaped = !scan_.escaped && byte == '\\';
    } else if (byte == '"') {
      scan_.in_string = true;
    } else if (byte == '{' || byte == '[') {
      if (++scan_.depth == 1) scan_.marks.push_back(offset);
    } else if (byte == '}' || byte == ']') {
      if (--scan_.depth > 0) continue;
      scan_.marks.push_back(offset);
      return true;
    } else if ((byte == ':' || byte == ',') && scan_.depth == 1) {
      scan_.marks.push_back(offset);
    }
  }
  return false;
}

std::optional<ToolCall> CallParser::ParseCall() const {
  const std::vector<size_t>& marks = scan_.marks;
  const json::value object =
      Parse(std::string_view(held_).substr(marks.front(), scan_.next - marks.front()));
  const json::value* name = object.is_object() ? object.get_object().if_contains("name") : nullptr;
  if (name == nullptr || !name->is_string()) return std::nullopt;

  ToolCall call = {std::string(name->get_string())};
  const auto after = [&](size_t mark) {
    return boost::trim_copy(held_.substr(marks[mark] + 1, marks[mark + 1] - marks[mark] - 1));
  };
  for (size_t mark = 0; mark + 2 < marks.size(); mark += 2) {
    const json::value key = Parse(after(mark));
    if (key == "arguments" || key == "parameters") call.arguments = after(mark + 1);
  }
  if (!options_.names->contains(call.name)) return std::nullopt;
  if (options_.form == CallForm::kLlama && call.arguments.empty()) return std::nullopt;
  if (call.arguments.empty() || call.arguments == "null") call.arguments = "{}";
  // Some models write the arguments as a string that holds JSON.
  if (call.arguments.starts_with('"'))
    call.arguments = std::string(Parse(call.arguments).as_string());
  if (!Parse(call.arguments).is_object()) return std::nullopt;
  return call;
}

bool CallParser::ReadCallEnd(bool last) {
  held_.erase(0, Skip(held_, kSpaces));
  const bool unfinished = held_.size() < kCallEnd.size() && kCallEnd.starts_with(held_);
  if (unfinished && !last) return false;
  if (unfinished || held_.starts_with(kCallEnd)) held_.erase(0, kCallEnd.size());
  place_ = Place::kText;
  return true;
}

void CallParser::Release(size_t bytes, MessagePiece& piece) {
  if (bytes == 0) return;
  if (follows_call_ && has_content_) piece.content += '\n';
  piece.content.append(held_, 0, bytes);
  held_.erase(0, bytes);
  follows_call_ = false;
  has_content_ = true;
}

}  // namespace outrider
