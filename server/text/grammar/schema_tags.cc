#include "server/text/grammar/schema_tags.h"

#include <fmt/core.h>

#include <algorithm>
#include <ranges>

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
  const Node object = {rewritten};
  const json::object& listed = object.Object("properties");
  const int64_t least = object.Count("minProperties").value_or(0);
  const std::optional<int64_t> most = object.Count("maxProperties");
  const int64_t counted = std::min(most.value_or(least), std::ssize(listed));

  std::string other;
  if (const json::value& value = rewritten.at("additionalProperties"); value != false) {
    other = rules_.Add(Argument(name(rewritten.at("propertyNames")), value, name));
  }
  // From the last key back: the rule for what follows so many arguments, or none if nothing can.
  std::vector<std::string> rests(counted + 1);
  for (int64_t count = 0; count <= counted; ++count) {
    if (!other.empty() && count != most) {
      rests[count] =
          rules_.Add(fmt::format("{}{{{},{}}}", other, std::max<int64_t>(least - count, 0),
                                 most ? std::to_string(*most - count) : ""));
    } else if (count >= least) {
      rests[count] = R"("")";
    }
  }
  const std::vector<std::string> required = object.Texts("required");
  for (const auto& property : std::views::reverse(listed)) {
    const std::string argument = Argument(Literal(property.key()), property.value(), name);
    const bool is_required = std::ranges::count(required, std::string(property.key())) > 0;
    for (int64_t count = 0; count <= counted; ++count) {
      const std::string& after = rests[std::min(count + 1, counted)];
      std::string options = is_required ? "" : rests[count];
      if (count != most && !after.empty()) {
        options += fmt::format("{}{} {}", options.empty() ? "" : " | ", argument, after);
      }
      rests[count] = options.empty() ? "" : rules_.Add(options);
    }
  }
  return rules_.Add(rests.front());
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
