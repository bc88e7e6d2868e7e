#include "server/text/json.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/basic_parser_impl.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value_stack.hpp>
#include <charconv>
#include <cstdlib>
#include <string>

#include "core/engine/random_seed.h"
#include "outrider/error.h"

namespace outrider {
namespace {

namespace json = boost::json;
using boost::system::error_code;

// The only key of a stand-in. No client can know it.
const std::string& LongIntegerKey() {
  static const std::string key = fmt::format("integer{:x}", RandomSeed());
  return key;
}

// The code unit of the \u escape that begins `text`, or 0.
unsigned EscapedUnit(std::string_view text) {
  unsigned unit = 0;
  if (text.size() < 6 || !text.starts_with("\\u")) return 0;
  return std::from_chars(&text[2], &text[2] + 4, unit, 16).ptr == &text[2] + 4 ? unit : 0;
}

// JavaScript writes these when it cuts a string within an emoji. Every place stays as it was.
std::string WithoutLoneSurrogates(std::string_view text) {
  std::string mended(text);
  for (size_t at = 0; (at = text.find('\\', at)) != std::string_view::npos; at += 2) {
    const unsigned unit = EscapedUnit(text.substr(at));
    if (unit >> 10 == 0xD800 >> 10 && EscapedUnit(text.substr(at + 6)) >> 10 == 0xDC00 >> 10) {
      at += 6;
    } else if (unit >> 11 == 0xD800 >> 11) {
      mended.replace(at + 2, 4, "fffd");
    }
  }
  return mended;
}

// Boost.JSON's own builder gives doubles that may be a bit or two off. It names the members.
// NOLINTBEGIN(readability-identifier-naming)
class ExactBuilder {
 public:
  static constexpr size_t max_object_size = json::object::max_size();
  static constexpr size_t max_array_size = json::array::max_size();
  static constexpr size_t max_key_size = json::string::max_size();
  static constexpr size_t max_string_size = json::string::max_size();

  explicit ExactBuilder(bool keep_long_integers) : keep_long_integers_(keep_long_integers) {
    stack_.reset();
  }
  json::value Release() { return stack_.release(); }

  bool on_document_begin(error_code&) { return true; }
  bool on_document_end(error_code&) { return true; }
  bool on_object_begin(error_code&) { return true; }
  bool on_array_begin(error_code&) { return true; }
  bool on_comment_part(json::string_view, error_code&) { return true; }
  bool on_comment(json::string_view, error_code&) { return true; }
  bool on_object_end(size_t size, error_code&) { return stack_.push_object(size), true; }
  bool on_array_end(size_t size, error_code&) { return stack_.push_array(size), true; }
  bool on_key_part(json::string_view s, size_t, error_code&) { return stack_.push_chars(s), true; }
  bool on_key(json::string_view s, size_t, error_code&) { return stack_.push_key(s), true; }
  bool on_string_part(json::string_view s, size_t n, error_code& e) { return on_key_part(s, n, e); }
  bool on_string(json::string_view s, size_t, error_code&) { return stack_.push_string(s), true; }
  bool on_bool(bool flag, error_code&) { return stack_.push_bool(flag), true; }
  bool on_null(error_code&) { return stack_.push_null(), true; }
  bool on_int64(int64_t n, json::string_view, error_code&) { return stack_.push_int64(n), true; }
  bool on_uint64(uint64_t n, json::string_view, error_code&) { return stack_.push_uint64(n), true; }
  // The text comes in one piece, so only a document that is one number has a part.
  bool on_number_part(json::string_view text, error_code&) { return number_.assign(text), true; }

  bool on_double(double /*rough*/, json::string_view text, error_code&) {
    number_.append(text);
    if (keep_long_integers_ && number_.find_first_of(".eE") == std::string::npos) {
      stack_.push_key(LongIntegerKey());
      stack_.push_string(number_);
      stack_.push_object(1);
    } else {
      stack_.push_double(std::strtod(number_.c_str(), nullptr));
    }
    number_.clear();
    return true;
  }

 private:
  bool keep_long_integers_;
  json::value_stack stack_;
  std::string number_;
};
// NOLINTEND(readability-identifier-naming)

// On an error, `read` is its offset.
json::value ParseExactly(std::string_view text, const JsonOptions& options, size_t& read,
                         error_code& error) {
  json::parse_options limits;
  limits.max_depth = options.max_depth;
  json::basic_parser<ExactBuilder> parser(limits, options.keep_long_integers);
  const std::string mended = WithoutLoneSurrogates(text);
  read = parser.write_some(false, mended.data(), mended.size(), error);
  if (!error && read < mended.size()) error = json::error::extra_data;
  return error ? json::value() : parser.handler().Release();
}

}  // namespace

json::value ParseJson(std::string_view text, const JsonOptions& options) {
  size_t read = 0;
  error_code error;
  json::value value = ParseExactly(text, options, read, error);
  if (!error) return value;
  const std::string_view before = text.substr(0, read);
  const auto begins_character = [](char byte) { return (byte & 0xC0) != 0x80; };
  throw Error(fmt::format(
      "{}, at line {}, column {}",
      error == json::error::too_deep
          ? fmt::format("it is nested more than {} deep", options.max_depth)
          : error.message(),
      1 + std::ranges::count(before, '\n'),
      1 + std::ranges::count_if(before.substr(before.rfind('\n') + 1), begins_character)));
}

json::value ParseJsonOrNull(std::string_view text, const JsonOptions& options) {
  size_t read = 0;
  error_code ignored;
  return ParseExactly(text, options, read, ignored);
}

std::string JsonString(std::string_view text) { return json::serialize(json::string_view(text)); }

std::string WithinJsonString(std::string_view text) {
  const std::string quoted = JsonString(text);
  return quoted.substr(1, quoted.size() - 2);
}

const json::string* IfLongInteger(const json::value& value) {
  if (!value.is_object() || value.get_object().size() != 1) return nullptr;
  const json::value* digits = value.get_object().if_contains(LongIntegerKey());
  return digits != nullptr ? digits->if_string() : nullptr;
}

json::value RoundLongIntegers(json::value value) {
  if (const json::string* digits = IfLongInteger(value)) {
    return std::strtod(digits->c_str(), nullptr);
  }
  if (json::array* items = value.if_array()) {
    for (json::value& item : *items) item = RoundLongIntegers(std::move(item));
  } else if (json::object* members = value.if_object()) {
    for (auto& member : *members) member.value() = RoundLongIntegers(std::move(member.value()));
  }
  return value;
}

}  // namespace outrider
