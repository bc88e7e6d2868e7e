#include "server/text/calls/quoted_values.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>
#include <cctype>
#include <utility>

#include "server/text/answer/markup.h"
#include "server/text/calls/bare_values.h"
#include "server/text/json.h"

namespace outrider {
namespace {

std::string InQuoteTokens(std::string_view text) {
  return fmt::format("{0}{1}{0}", kQuoteToken, text);
}

}  // namespace

std::vector<std::string_view> SortedKeys(const boost::json::object& object) {
  std::vector<std::string_view> keys;
  for (const auto& member : object) keys.emplace_back(member.key());
  std::ranges::stable_sort(keys, [](std::string_view one, std::string_view other) {
    const auto lower = [](unsigned char byte) { return std::tolower(byte); };
    return std::ranges::lexicographical_compare(one, other, {}, lower, lower);
  });
  return keys;
}

std::string WriteQuotedKey(std::string_view key) {
  const bool is_plain = !key.empty() && !key.starts_with(' ') && !key.ends_with(' ') &&
                        key.find_first_of(":,{}[]<\"\t\r\n") == std::string_view::npos;
  return is_plain ? std::string(key) : InQuoteTokens(key);
}

std::string WriteQuotedValue(const boost::json::value& value) {
  if (const boost::json::string* digits = IfLongInteger(value)) return std::string(*digits);
  std::vector<std::string> parts;
  if (const boost::json::array* items = value.if_array()) {
    std::ranges::transform(*items, std::back_inserter(parts), WriteQuotedValue);
    return fmt::format("[{}]", fmt::join(parts, ","));
  }
  if (const boost::json::object* members = value.if_object()) {
    for (const std::string_view key : SortedKeys(*members)) {
      parts.push_back(WriteQuotedKey(key) + ":" + WriteQuotedValue(members->at(key)));
    }
    return fmt::format("{{{}}}", fmt::join(parts, ","));
  }
  if (value.is_string()) return InQuoteTokens(value.get_string());
  return value.is_double() ? fmt::format("{}", value.get_double()) : boost::json::serialize(value);
}

bool QuotedObjectReader::Read(CallText& text, std::string_view end, std::string& json) {
  for (bool moved = true; moved && !has_ended_;) {
    switch (place_) {
      case Place::kBetween:
        moved = ReadBetween(text, end, json);
        break;
      case Place::kQuoted:
        moved = ReadQuoted(text, json);
        break;
      case Place::kJsonString:
        moved = ReadJsonString(text, json);
        break;
      case Place::kBare:
        moved = ReadBare(text, end, json);
        break;
    }
  }
  return has_ended_;
}

bool QuotedObjectReader::ReadBetween(CallText& text, std::string_view end, std::string& json) {
  const bool has_text = text.SkipAny(has_key_ ? " \t\r\n:" : " \t\r\n,");
  if (has_text ? text.Rest().starts_with(end) : text.IsWhole()) {
    while (!closers_.empty()) Close(json);
    return true;
  }
  const std::array markers = {kQuoteToken, end};
  if (!has_text || (!text.IsWhole() && BeginsWithAny(text.Rest(), markers) == Match::kNotYet)) {
    return false;
  }
  const char byte = text.Rest().front();
  if (byte == '}' || byte == ']') {
    text.Skip(1);
    Close(json);
    return true;
  }
  if (byte == ',') {
    json += "null";
    EndScalar(json);
    return true;
  }
  if (std::exchange(has_item_, false)) json += ", ";
  if ((byte == '{' || byte == '[') && !IsAtKey()) {
    text.Skip(1);
    json += byte;
    closers_ += byte == '{' ? '}' : ']';
    has_key_ = false;
  } else if (text.Take(kQuoteToken) == Match::kYes) {
    json += '"';
    place_ = Place::kQuoted;
  } else {
    json_string_ = {};
    place_ = byte == '"' ? Place::kJsonString : Place::kBare;
  }
  return true;
}

bool QuotedObjectReader::ReadQuoted(CallText& text, std::string& json) {
  const std::string_view rest = text.Rest();
  size_t size = rest.find(kQuoteToken);
  if (size == std::string_view::npos) {
    size = text.IsWhole() ? rest.size() : FindUnfinished(rest, kQuoteToken);
  }
  json += WithinJsonString(rest.substr(0, size));
  text.Skip(size);
  if (text.Take(kQuoteToken) != Match::kYes) return false;
  json += '"';
  EndScalar(json);
  return true;
}

bool QuotedObjectReader::ReadJsonString(CallText& text, std::string& json) {
  if (!json_string_.Read(text, json)) return false;
  EndScalar(json);
  return true;
}

bool QuotedObjectReader::ReadBare(CallText& text, std::string_view end, std::string& json) {
  const std::string_view ends = IsAtKey() ? ":,}]" : ",}]";
  const std::array markers = {kQuoteToken, end};
  bool is_unfinished = false;
  for (; !text.Rest().empty() && !Contains(ends, text.Rest().substr(0, 1)); text.Skip(1)) {
    const Match marker = BeginsWithAny(text.Rest(), markers);
    is_unfinished = marker == Match::kNotYet && !text.IsWhole();
    if (marker == Match::kYes || is_unfinished) break;
    bare_ += text.Rest().front();
  }
  if (is_unfinished || (text.Rest().empty() && !text.IsWhole())) {
    if (text.IsLast()) json += IsAtKey() ? "\"" + WithinJsonString(bare_) : bare_;
    return false;
  }
  const std::string word(WithoutTrailingSpace(std::exchange(bare_, {})));
  const auto other = IsAtKey() ? std::nullopt : JsonUnlessString(word, schema::kAnyType);
  // A quote after a word closes a string that the model forgot to open.
  const bool is_closed = !IsAtKey() && text.Take(kQuoteToken) == Match::kYes;
  json += other && !is_closed ? *other : JsonString(word);
  EndScalar(json);
  return true;
}

void QuotedObjectReader::EndScalar(std::string& json) {
  has_key_ = IsAtKey();
  has_item_ = !has_key_;
  if (has_key_) json += ": ";
  place_ = Place::kBetween;
}

void QuotedObjectReader::Close(std::string& json) {
  if (std::exchange(has_key_, false)) json += "null";
  json += closers_.back();
  closers_.pop_back();
  has_item_ = true;
  has_ended_ = closers_.empty();
}

}  // namespace outrider
