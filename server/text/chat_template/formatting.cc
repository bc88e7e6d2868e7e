#include "server/text/chat_template/formatting.h"

#include <fmt/printf.h>

#include <charconv>

#include "server/text/chat_template/operators.h"
#include "server/text/chat_template/printing.h"
#include "server/text/chat_template/text.h"

namespace outrider::jinja {
namespace {

// Room for the likes of "+012.6", but not for a width that exhausts memory.
constexpr size_t kMaxFlagsSize = 6;

// Removes and returns the text before `end`, and removes `end` too.
std::string_view TakeUntil(std::string_view& text, char end) {
  const size_t size = text.find(end);
  if (size == text.npos) Fail("a format string lacks its closing '{}'", end);
  const std::string_view taken = text.substr(0, size);
  text.remove_prefix(size + 1);
  return taken;
}

const Value& Positional(const std::vector<Value>& arguments, size_t index) {
  if (index >= arguments.size()) Fail("a format string has too few arguments");
  return arguments[index];
}

// Removes the likes of "5.2f" from the start of `format`, and applies it.
std::string Convert(std::string_view& format, const Value& value) {
  const size_t flags_size = format.find_first_not_of("+- #.0123456789");
  if (flags_size > kMaxFlagsSize) Fail("a format string has an unfinished or overlong field");
  const char type = format[flags_size];
  const std::string field = fmt::format("%{}", format.substr(0, flags_size));
  format.remove_prefix(flags_size + 1);
  if (type == 's' || type == 'r') {
    const std::string text = type == 's' ? Str(value) : Repr(value);
    return flags_size == 0 ? text : fmt::sprintf(field + 's', text);
  }
  if (type == 'd' || type == 'i') return fmt::sprintf(field + type, Truncate(value));
  if (Find("xXo", {&type, 1}) != format.npos && value.AsInt() >= 0) {
    return fmt::sprintf(field + type, value.AsInt());
  }
  if (Find("eEfFgG", {&type, 1}) != format.npos) return fmt::sprintf(field + type, value.AsFloat());
  Fail("the format '{}{}' is not supported for {}", field, type, Repr(value));
}

const Value& BraceField(std::string_view field, const Call& call, size_t& next) {
  if (field.empty()) return Positional(call.positional, next++);
  size_t index = 0;
  const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), index);
  if (error == std::errc() && end == field.data() + field.size()) {
    return Positional(call.positional, index);
  }
  for (const auto& [name, value] : call.named) {
    if (name == field) return value;
  }
  Fail("the format field '{{{}}}' is not the position or name of an argument", field);
}

}  // namespace

std::string PercentFormat(std::string_view format, const Value& arguments) try {
  const bool is_tuple = arguments.IsList() && arguments.AsList().IsTuple();
  const std::vector<Value> values = is_tuple ? arguments.AsList().Items() : std::vector{arguments};
  std::string out;
  size_t next = 0;
  while (format.find('%') != format.npos) {
    Append(out, TakeUntil(format, '%'));
    if (format.starts_with('%')) {
      out += '%';
      format.remove_prefix(1);
    } else if (format.starts_with('(')) {
      const std::string_view name = TakeUntil(format, ')').substr(1);
      const Value* value = arguments.AsDict().Find(name);
      if (value == nullptr) Fail("a format string has no argument '{}'", name);
      Append(out, Convert(format, *value));
    } else {
      Append(out, Convert(format, Positional(values, next++)));
    }
  }
  if (next < values.size() && !arguments.IsDict()) Fail("a format string has too many arguments");
  return out.append(format);
} catch (const fmt::format_error& error) {
  Fail("a format string is not valid: {}", error.what());
}

std::string BraceFormat(std::string_view format, const Call& call) {
  std::string out;
  size_t next = 0;
  while (!format.empty()) {
    if (format.starts_with("{{") || format.starts_with("}}")) {
      format.remove_prefix(1);
    } else if (format.starts_with('{')) {
      Append(out, Str(BraceField(TakeUntil(format, '}').substr(1), call, next)));
      continue;
    } else if (format.starts_with('}')) {
      Fail("a format string has a single '}}'");
    }
    out += format[0];
    format.remove_prefix(1);
  }
  return out;
}

}  // namespace outrider::jinja
