#include "server/text/grammar/schema_quoted.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/text/calls/quoted_values.h"
#include "server/text/grammar/schema_values.h"

namespace outrider::schema {
namespace {

Bare QuotedString() { return {kString, std::string(kBarredInQuotes)}; }

}  // namespace

json::value QuotedValues::Any() {
  if (any_.empty()) {
    const std::string key = name_(strings_.Rewrite({OtherKeyLimits()}, OtherKey()));
    const std::string text = name_(String({}));
    const std::string number = name_(Keyword("type", "number"));
    any_ = rules_.Add(fmt::format(R"({1} | {2} | "true" | "false" | "null")"
                                  R"( | "[" ({0} ("," {0})*)? "]")"
                                  R"( | "{{" ({3} ":" {0} ("," {3} ":" {0})*)? "}}")",
                                  Rules::kItself, text, number, key));
  }
  return Rules::Reference(any_);
}

json::value QuotedValues::String(const Node& node) {
  json::value contents = strings_.Rewrite(node, QuotedString());
  if (contents == false) return false;
  return Rules::Reference(
      rules_.Add(fmt::format("{0} {1} {0}", Literal(kQuoteToken), Rules::NameIn(contents))));
}

json::value QuotedValues::Object(json::object rewritten) {
  const json::object listed = std::move(rewritten["properties"].as_object());
  json::object& sorted = rewritten["properties"].emplace_object();
  for (const std::string_view key : SortedKeys(listed)) sorted[key] = listed.at(key);
  const MemberNotation notation = {
      .key = [](std::string_view key) { return Literal(WriteQuotedKey(key)); },
      .member =
          [&](const std::string& key, const json::value& value) {
            return fmt::format(R"({} ":" {})", key, name_(value));
          },
      .separator = Literal(",")};
  return Rules::Reference(
      rules_.Add(fmt::format(R"("{{" {} "}}")", WriteMembers(rewritten, notation, name_, rules_))));
}

Bare QuotedValues::OtherKey() { return {kString, std::string(kBarredInBareKeys)}; }

// The reader takes the space around a key off.
json::object QuotedValues::OtherKeyLimits() {
  return {{"minLength", 1}, {kNotPattern, json::array(1, "^ | $")}};
}

std::optional<std::string> QuotedValues::LiteralOf(const Node& node, const json::value& value) {
  CheckLiteral(node, Spelled(node, value));
  if (!CanWrite(value)) return std::nullopt;
  return Literal(WriteQuotedValue(value));
}

bool QuotedValues::CanWrite(const json::value& value) {
  if (const json::array* items = value.if_array()) {
    return std::ranges::all_of(*items, [&](const json::value& item) { return CanWrite(item); });
  }
  if (const json::object* members = value.if_object()) {
    return std::ranges::all_of(*members, [&](const auto& member) {
      return CanWrite(json::string(member.key())) && CanWrite(member.value());
    });
  }
  return !value.is_string() || !strings_.IsBarred(value.get_string(), QuotedString());
}

}  // namespace outrider::schema
