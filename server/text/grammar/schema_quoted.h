#pragma once

#include <optional>
#include <string>

#include "server/text/grammar/schema_members.h"
#include "server/text/grammar/schema_strings.h"

namespace outrider::schema {

// What differs from JSON in the notation of quoted_values.h. It allows only what that reader takes
// for the same value. The rules and the strings must outlive it.
class QuotedValues {
 public:
  QuotedValues(Rules& rules, Strings& strings, NameRule name)
      : rules_(rules), strings_(strings), name_(std::move(name)) {}

  // These give rewritten schemas, or false if nothing fits.
  json::value Any();
  json::value String(const Node& node);
  // For a rewritten object, whose other keys were rewritten as OtherKey and OtherKeyLimits say.
  json::value Object(json::object rewritten);

  static Bare OtherKey();
  static json::object OtherKeyLimits();

  // A listed value in EBNF. Nothing if it cannot be written.
  std::optional<std::string> LiteralOf(const Node& node, const json::value& value);
  bool CanWrite(const json::value& value);

 private:
  Rules& rules_;
  Strings& strings_;
  NameRule name_;
  std::string any_;
};

}  // namespace outrider::schema
