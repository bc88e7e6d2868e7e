#include "server/text/grammar/schema_tags.h"

#include <fmt/core.h>

#include "server/text/calls/bare_values.h"
#include "server/text/grammar/schema_values.h"

namespace outrider::schema {

Bare TaggedArguments::ValueOf(const Node& object, std::string_view key) const {
  if (strings_.IsBarred(key, OtherKey())) {
    object.Refuse(
        fmt::format("this model's calls cannot have the key {}: rename it", Literal(key)));
  }
  return ValueWith(types_.Of(key));
}

Bare TaggedArguments::OtherKey() const { return {kString, std::string(tags_.barred_in_keys)}; }

Bare TaggedArguments::ValueWith(Types types) const {
  return {types, std::string(tags_.barred_in_strings)};
}

std::string TaggedArguments::Argument(const std::string& key, const json::value& value,
                                      const NameRule& name) const {
  // Where any text fits, it does no harm that the reader takes the value's end off it.
  const bool is_free = value == strings_.Rewrite({}, ValueWith(kString));
  return fmt::format(
      "{} {} {} {} {}", Literal(tags_.before_key), key, Literal(tags_.after_key), name(value),
      Literal(fmt::format("{}{}", is_free ? "" : tags_.value_end, tags_.after_value)));
}

std::string TaggedArguments::Write(const json::object& rewritten, const NameRule& name) const {
  const auto argument = [&](const std::string& key, const json::value& value) {
    return Argument(key, value, name);
  };
  return WriteMembers(rewritten, {Literal, argument}, name, rules_);
}

std::vector<std::string> BareLiterals(const Node& node, const json::value& value, const Bare& bare,
                                      Strings& strings) {
  const std::string text =
      value.is_string() ? std::string(value.get_string()) : Spelled(node, value);
  CheckLiteral(node, text);
  if (JsonUnlessString(text, bare.types).has_value() == value.is_string()) return {};
  if (value.is_string() && strings.IsBarred(text, bare)) return {};
  std::vector<std::string> literals = {Literal(text)};
  for (const PythonWord& word : kPythonWords) {
    if (!value.is_string() && text == word.json) literals.push_back(Literal(word.python));
  }
  return literals;
}

}  // namespace outrider::schema
