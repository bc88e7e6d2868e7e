#include "server/setup/flags/flag_value.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <cctype>
#include <charconv>
#include <cmath>

#include "core/loader/nearest_name.h"
#include "outrider/error.h"

namespace outrider {
namespace {

namespace json = boost::json;

bool IsDigit(char letter) { return letter >= '0' && letter <= '9'; }

// Python and YAML allow an underscore between digits.
template <typename Number>
std::optional<Number> ParseNumber(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool between_digits =
        i > 0 && i + 1 < text.size() && IsDigit(text[i - 1]) && IsDigit(text[i + 1]);
    if (text[i] != '_' || !between_digits) plain += text[i];
  }
  Number number{};
  const char* end = plain.data() + plain.size();
  const std::from_chars_result result = std::from_chars(plain.data(), end, number);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return number;
}

std::optional<double> ParseSize(std::string_view text) {
  constexpr std::string_view kDecimal = "kmgt";
  constexpr std::string_view kBinary = "KMGT";
  if (text.empty()) return std::nullopt;
  const std::string_view count = text.substr(0, text.size() - 1);
  if (const size_t power = kDecimal.find(text.back()); power != std::string_view::npos) {
    const auto number = ParseNumber<double>(count);
    if (!number) return std::nullopt;
    return std::trunc(*number * std::pow(1000, power + 1));
  }
  if (const size_t power = kBinary.find(text.back()); power != std::string_view::npos) {
    const auto number = ParseNumber<int64_t>(count);
    if (!number) return std::nullopt;
    return *number * std::pow(1024, power + 1);
  }
  return ParseNumber<int64_t>(text);
}

std::string AsWord(const json::value& value) {
  if (value.is_string()) return std::string(value.get_string());
  // Boost.JSON may be off in the last place: it reads 0.7 as 0.7000000000000001.
  if (value.is_double()) return fmt::format("{:.15g}", value.get_double());
  return json::serialize(value);
}

}  // namespace

std::string FlagValue::Text() const {
  if (words.front().empty()) throw Error(source + " must not be empty");
  return words.front();
}

bool FlagValue::Bool() const {
  const std::optional<bool> value = ParseBool(words.front());
  if (!value) Refuse("true or false");
  return *value;
}

int FlagValue::Int(int least, int most) const {
  const auto number = ParseNumber<int>(words.front());
  if (!number || *number < least || *number > most) {
    Refuse(fmt::format("an integer from {} to {}", least, most));
  }
  return *number;
}

int FlagValue::Size() const {
  const double size = ParseSize(words.front()).value_or(0);
  if (!(size >= 1 && size <= kMostInt)) {
    Refuse(fmt::format("a size from 1 to {}, such as 2000, 2k, 2.5k or 2K (2048)", kMostInt));
  }
  return static_cast<int>(size);
}

int64_t FlagValue::Bytes() const {
  const double size = ParseSize(words.front()).value_or(0);
  if (!(size >= 1 && size <= 1e15))
    Refuse("a number of bytes, such as 8000000000, 8g or 8G (8 GiB)");
  return static_cast<int64_t>(size);
}

uint64_t FlagValue::Unsigned() const {
  const auto number = ParseNumber<uint64_t>(words.front());
  if (!number) Refuse("an unsigned 64-bit integer");
  return *number;
}

double FlagValue::Real() const {
  const auto number = ParseNumber<double>(words.front());
  if (!number || !std::isfinite(*number)) Refuse("a number");
  return *number;
}

double FlagValue::NonNegative() const {
  const double number = Real();
  if (number < 0) Refuse("0 or more");
  return number;
}

json::object FlagValue::Object() const {
  std::optional<json::value> value = ParseJson(words.front());
  if (!value || !value->is_object()) Refuse(R"(a JSON object, such as '{"key": 1}')");
  return std::move(value->get_object());
}

std::map<std::string, FlagValue> FlagValue::Members() const {
  std::map<std::string, FlagValue> members;
  for (const auto& member : Object()) {
    std::string key(member.key());
    std::ranges::replace(key, '-', '_');
    members.erase(key);
    if (member.value().is_null()) continue;
    members[key] = {fmt::format("{} in {}", key, source), {AsWord(member.value())}, from_file};
  }
  return members;
}

std::vector<FlagValue> FlagValue::Items(std::string_view expected) const {
  const std::optional<json::value> value = ParseJson(words.front());
  if (!value || !value->is_array()) Refuse(expected);
  std::vector<FlagValue> items;
  for (const json::value& item : value->get_array()) {
    items.push_back({"an item of " + source, {AsWord(item)}, from_file});
  }
  return items;
}

std::string FlagValue::Checked(const std::function<void(std::string_view)>& check) const {
  std::string text = Text();
  try {
    check(text);
  } catch (const Error& error) {
    throw Error(source + ": " + error.what());
  }
  return text;
}

void FlagValue::RefuseChoice(const std::vector<std::string_view>& names) const {
  throw Error(fmt::format("{} must be {}, not '{}'{}", source, ListChoices(names), words.front(),
                          SuggestNearest(words.front(), names)));
}

void FlagValue::Refuse(std::string_view expected) const {
  throw Error(fmt::format("{} must be {}, not '{}'", source, expected, words.front()));
}

std::optional<bool> ParseBool(std::string_view word) {
  std::string lower(word);
  for (char& letter : lower) letter = std::tolower(static_cast<unsigned char>(letter));
  if (lower == "true" || lower == "yes" || lower == "on") return true;
  if (lower == "false" || lower == "no" || lower == "off") return false;
  return std::nullopt;
}

std::optional<json::value> ParseJson(std::string_view text) {
  boost::system::error_code error;
  json::value value = json::parse(text, error);
  if (error) return std::nullopt;
  return value;
}

std::string ListChoices(const std::vector<std::string_view>& names) {
  std::string text;
  for (size_t i = 0; i < names.size(); ++i) {
    if (i > 0) text += i + 1 < names.size() ? ", " : " or ";
    text += names[i];
  }
  return text;
}

}  // namespace outrider
