#include "server/text/calls/bare_values.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/text/answer/markup.h"
#include "server/text/json.h"

namespace outrider {
namespace {

constexpr size_t kDeepestBareValue = 256;

// Moves a string in either kind of quotes from the start of `text` to `json`.
void TakeQuoted(std::string_view& text, std::string& json) {
  const char quote = text.front();
  json += '"';
  for (text.remove_prefix(1); !text.empty() && text.front() != quote;) {
    const std::string_view next = text.substr(0, text.front() == '\\' ? 2 : 1);
    if (next == "\\'") {
      json += '\'';
    } else if (next == "\\x") {
      json += "\\u00";
    } else {
      json += next.size() == 2 ? std::string(next) : WithinJsonString(next);
    }
    text.remove_prefix(next.size());
  }
  if (text.empty()) return;
  text.remove_prefix(1);
  json += '"';
}

// JSON stays as it is, but that a raw control character in a string is escaped.
std::string PythonAsJson(std::string_view text) {
  std::string json;
  while (!text.empty()) {
    const PythonWord* word = std::ranges::find_if(
        kPythonWords, [&](const PythonWord& one) { return text.starts_with(one.python); });
    if (word != std::end(kPythonWords)) {
      json += word->json;
      text.remove_prefix(word->python.size());
    } else if (text.front() == '"' || text.front() == '\'') {
      TakeQuoted(text, json);
    } else {
      json += text.front();
      text.remove_prefix(1);
    }
  }
  return json;
}

// The parser refuses a huge exponent, though JSON allows it.
std::string WithShortNumbers(std::string_view json) {
  constexpr int kMostDigits = 8;
  std::string shortened;
  int digits = 0;
  for (const char byte : json) {
    digits = byte >= '0' && byte <= '9' ? digits + 1 : 0;
    if (digits <= kMostDigits) shortened += byte;
  }
  return shortened;
}

// By its spelling, so that 3.0 is no integer. kString also if it is no JSON.
schema::Types TypeSpelledBy(std::string_view json) {
  if (json == "null") return schema::kNull;
  const boost::json::value value = ParseJsonOrNull(WithShortNumbers(json), {kDeepestBareValue});
  if (!value.is_number()) return value.is_null() ? schema::kString : schema::TypeOf(value);
  return json.find_first_of(".eE") == std::string_view::npos ? schema::kInteger : schema::kFraction;
}

}  // namespace

std::optional<std::string> JsonUnlessString(std::string_view text, schema::Types types) {
  if (MustBeString(text, types)) return std::nullopt;
  const std::string_view trimmed = WithoutLeadingSpace(WithoutTrailingSpace(text));
  if ((types & schema::kString) == 0) {
    // Models leave empty what they have no value for.
    if (trimmed.empty() && (types & schema::kNull) != 0) return "null";
    types = schema::kAnyType;
  } else if (trimmed != text) {
    return std::nullopt;
  }
  std::string json = PythonAsJson(trimmed);
  if ((TypeSpelledBy(json) & types & ~schema::kString) == 0) return std::nullopt;
  return json;
}

bool MustBeString(std::string_view beginning, schema::Types types) {
  const auto has = [&](schema::Types some) { return (types & some) != 0; };
  if (types == schema::kString) return true;
  if (!has(schema::kString) || beginning.empty()) return false;
  if (beginning.front() == '[') return !has(schema::kArray);
  if (beginning.front() == '{') return !has(schema::kObject);
  if (has(schema::kNumber) && beginning.find_first_not_of("0123456789+-.eE") == beginning.npos) {
    return false;
  }
  return std::ranges::none_of(kPythonWords, [&](const PythonWord& word) {
    return has(word.type) &&
           (word.python.starts_with(beginning) || word.json.starts_with(beginning));
  });
}

std::string PatternOfOtherTypes(schema::Types types) {
  constexpr schema::Name kPatterns[] = {
      {"-?(0|[1-9][0-9]*)", schema::kInteger},
      {R"(-?[0-9]+(\.[0-9]+|(\.[0-9]+)?[eE][-+]?[0-9]+))", schema::kFraction},
      {R"(\[[^]*\])", schema::kArray},
      {R"(\{[^]*\})", schema::kObject}};
  std::string pattern;
  for (const auto& [text, type] : kPatterns) {
    if ((types & type) != 0) pattern += fmt::format("|{}", text);
  }
  for (const PythonWord& word : kPythonWords) {
    if ((types & word.type) != 0) pattern += fmt::format("|{}|{}", word.python, word.json);
  }
  return pattern;
}

}  // namespace outrider
