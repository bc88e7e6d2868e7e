#pragma once

#include <optional>
#include <string>

#include "server/text/chat_template/value.h"

// Values as text, spelled as Python spells them.
namespace outrider::jinja {

std::string Str(const Value& value);
std::string Repr(const Value& value);

// The options of json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

// Throws Fault on a value that JSON cannot hold.
std::string Json(const Value& value, const JsonStyle& style);

}  // namespace outrider::jinja
