#include "server/text/calls/json_readers.h"

#include <fmt/core.h>

#include <utility>

#include "server/text/answer/markup.h"
#include "server/text/json.h"

namespace outrider {
namespace {

// The text itself if it is no JSON string.
std::string Unquoted(const std::string& text) {
  const boost::json::value value = ParseJsonOrNull(text);
  return value.is_string() ? std::string(value.get_string()) : text;
}

bool HoldsArguments(std::string_view key) { return key == "arguments" || key == "parameters"; }

std::string BeforeArguments(std::string_view name, std::string_view key) {
  return fmt::format(R"({{"name": {}, "{}": )", JsonString(name), key);
}

}  // namespace

bool JsonValueReader::Read(CallText& text, std::string& value) {
  if (!begun_) text.SkipAny(kSpaces);
  for (; !ended_ && !text.Rest().empty(); text.Skip(1)) {
    const char byte = text.Rest().front();
    begun_ = true;
    if (in_string_) {
      TakeInString(byte, value);
      continue;
    }
    const Match marker = text.AtMarker();
    if (marker == Match::kNotYet && !text.IsLast()) return false;
    const bool closes = byte == '}' || byte == ']';
    const bool parts = closes || byte == ',' || kSpaces.find(byte) != std::string_view::npos;
    if (marker == Match::kYes || (depth_ == 0 && parts)) return ended_ = true;
    value += byte;
    in_string_ = byte == '"';
    if (byte == '{' || byte == '[') ++depth_;
    ended_ = closes && --depth_ == 0;
  }
  return ended_;
}

void JsonValueReader::TakeInString(char byte, std::string& value) {
  if (static_cast<unsigned char>(byte) < ' ' && !escaped_) {
    value += WithinJsonString({&byte, 1});
    return;
  }
  value += byte;
  in_string_ = escaped_ || byte != '"';
  escaped_ = !escaped_ && byte == '\\';
  ended_ = !in_string_ && depth_ == 0;
}

Reading JsonCallReader::Read(CallText& text) {
  for (bool goes_on = place_ != Place::kEnded; goes_on;) {
    if (place_ != Place::kKey && place_ != Place::kValue) {
      if (!text.SkipAny(kSpaces)) return Reading::kWaiting;
      goes_on = ReadPunctuation(text);
      continue;
    }
    const bool whole = reader_.Read(text, value_);
    if (place_ == Place::kKey) {
      goes_on = !whole || TakeKey();
    } else if (key_ == "name" && !name_) {
      goes_on = TakeName(text, whole);
    } else if (HoldsArguments(key_)) {
      TakeArguments(whole);
    }
    Tell(text);
    if (goes_on && !whole) return Reading::kWaiting;
    place_ = place_ == Place::kKey ? Place::kColon : Place::kMember;
    reader_ = {};
    value_.clear();
  }
  if (!begun_) return Reading::kNoCall;
  if (std::exchange(place_, Place::kEnded) != Place::kEnded) text.EndCall();
  return Reading::kEnded;
}

bool JsonCallReader::ReadPunctuation(CallText& text) {
  const auto take = [&](std::string_view byte, Place next) {
    if (text.Take(byte) != Match::kYes) return false;
    place_ = next;
    return true;
  };
  if (place_ == Place::kBrace) return take("{", Place::kMember);
  if (place_ == Place::kColon) return take(":", Place::kValue);
  if (take(",", Place::kMember)) return true;
  if (text.Take("}") == Match::kYes || !text.Rest().starts_with('"')) return false;
  place_ = Place::kKey;
  return true;
}

bool JsonCallReader::TakeKey() {
  key_ = Unquoted(value_);
  return !bare_ || begun_ || key_ == "name" || key_ == "type" || HoldsArguments(key_);
}

bool JsonCallReader::TakeName(const CallText& text, bool whole) {
  if (value_.empty()) return !whole;
  if (!value_.starts_with('"')) return false;
  if (!whole) return text.BeginsATool(std::string_view(value_).substr(1, value_.find('\\') - 1));
  if (std::string name = Unquoted(value_); text.IsTool(name)) name_ = std::move(name);
  return name_.has_value();
}

void JsonCallReader::TakeArguments(bool whole) {
  if (arguments_read_ == Arguments::kWhole) return;
  if (value_.starts_with('{')) arguments_read_ = Arguments::kPassing;
  if (arguments_read_ == Arguments::kPassing) {
    arguments_ += std::exchange(value_, {});
  } else if (whole && value_ != "null") {
    arguments_ = Unquoted(value_);
  }
  if (whole) arguments_read_ = Arguments::kWhole;
}

void JsonCallReader::Tell(CallText& text) {
  if (!begun_) {
    if (!name_ || (bare_ && !arguments_.starts_with('{'))) return;
    text.BeginCall(*name_);
    begun_ = true;
  }
  text.AddArguments(std::exchange(arguments_, {}));
}

Reading JsonListReader::Read(CallText& text) {
  for (;; call_ = JsonCallReader()) {
    if (const Reading call = call_.Read(text); call != Reading::kEnded) return call;
    if (!text.SkipAny(kSpaces)) return Reading::kWaiting;
    if (text.Take(",") == Match::kYes) continue;
    text.Take("]");
    return Reading::kEnded;
  }
}

std::string WriteJsonList(std::span<const NamedArguments> calls) {
  const auto write = [](const NamedArguments& call) { return WriteJsonCall(call, "arguments"); };
  return fmt::format("[{}]", JoinCalls(calls, ", ", write));
}

std::string JsonListRule(bool several) {
  return fmt::format(R"(" "? "[" call {} "]")", several ? R"((", " call)*)" : "");
}

std::string WriteJsonCall(const NamedArguments& call, std::string_view key) {
  return BeforeArguments(call.name, key) + call.arguments + "}";
}

std::string JsonCallRule(const NamedArguments& tool, std::string_view key, std::string_view more) {
  // JSON's escapes are EBNF's too.
  return fmt::format(R"({} {} {} "}}")", JsonString(BeforeArguments(tool.name, key)),
                     tool.arguments, more);
}

}  // namespace outrider
