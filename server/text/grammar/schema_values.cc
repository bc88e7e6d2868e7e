#include "server/text/grammar/schema_values.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <cmath>
#include <unordered_map>

#include "server/text/grammar/schema_choices.h"
#include "server/text/grammar/schema_numbers.h"

namespace outrider::schema {
namespace {

// A range of more integers is not taken for a list.
constexpr long double kLongestRange = 256;

// The same for values that are Equal.
size_t HashOf(const json::value& value) {
  if (value.is_number()) return std::hash<long double>()(Exact(value));
  if (value.is_string()) return std::hash<std::string_view>()(value.get_string());
  size_t hash = 1;
  if (const json::array* items = value.if_array()) {
    for (const json::value& item : *items) hash = 31 * hash + HashOf(item);
  }
  if (const json::object* members = value.if_object()) {
    for (const auto& [key, member] : *members) {
      hash += std::hash<std::string_view>()(key) ^ HashOf(member);
    }
  }
  return hash;
}

bool CountFits(const Node& node, std::string_view least, std::string_view most, int64_t count) {
  return count >= node.Count(least).value_or(0) && count <= node.Count(most).value_or(count);
}

std::optional<json::array> Candidates(const Node& node) {
  if (node.Has("enum")) return node.Array("enum");
  const Types types = node.AllowedTypes();
  if ((types & ~(kNull | kBoolean | kInteger)) != 0) return std::nullopt;
  json::array values = {true, false, nullptr};
  if ((types & kInteger) == 0) return values;
  const auto bound = [&](std::string_view inclusive, std::string_view exclusive) {
    const json::value* given = node.Find(node.Has(inclusive) ? inclusive : exclusive);
    return given != nullptr && given->is_number() && !MayBeRounded(*given) ? Exact(*given) : NAN;
  };
  const long double least = std::ceil(bound("minimum", "exclusiveMinimum"));
  const long double most = bound("maximum", "exclusiveMaximum");
  if (!(most - least <= kLongestRange && most < 0x1p62L && least < 0x1p62L)) return std::nullopt;
  for (auto number = static_cast<int64_t>(least); number <= most; ++number)
    values.push_back(number);
  return values;
}

}  // namespace

std::optional<json::array> Values::All(const Node& schema) {
  const Node node = document_.Resolve(schema);
  json::array values;
  std::unordered_map<size_t, std::vector<size_t>> by_hash;
  const auto add = [&](const json::value& value) {
    std::vector<size_t>& alike = by_hash[HashOf(value)];
    document_.GetBudget().SpendWork(node, 8 + alike.size());
    if (std::ranges::any_of(alike, [&](size_t i) { return Equal(value, values[i]); })) return;
    alike.push_back(values.size());
    values.push_back(value);
  };
  if (node.Has("anyOf") || node.Has("oneOf")) {
    for (const Node& branch : Branches(document_, node)) {
      const std::optional<json::array> some = All(branch);
      if (!some) return std::nullopt;
      std::ranges::for_each(*some, add);
    }
    return values;
  }
  const std::optional<json::array> candidates = Candidates(node);
  if (!candidates) return std::nullopt;
  for (const json::value& value : *candidates) {
    if (Fits(node, value)) add(value);
  }
  return values;
}

bool Values::AllowsKey(const Node& object, std::string_view key) {
  const json::value* names = object.Find("propertyNames");
  return names == nullptr || ChildFits(object, *names, "propertyNames", json::string(key));
}

json::value Values::PropertySchema(const Node& object, std::string_view key) {
  json::array parts;
  const json::value* listed = object.Object("properties").if_contains(key);
  if (listed != nullptr) parts.push_back(*listed);
  bool covered = listed != nullptr;
  for (const auto& [pattern, schema] : object.Object("patternProperties")) {
    if (strings_.Matches(pattern, key, Dialects::kAny)) parts.push_back(schema);
    covered = covered || strings_.Matches(pattern, key, Dialects::kAll);
  }
  if (!covered) parts.push_back(OrTrue(object.Find("additionalProperties")));
  return parts.size() == 1 ? parts.front() : Keyword("allOf", parts);
}

bool Values::ChildFits(const Node& parent, const json::value& schema, std::string_view step,
                       const json::value& value) {
  if (schema.is_bool()) return schema.get_bool();
  Node child = document_.Resolve(document_.Child(parent, schema, step));
  document_.Merge(child, {Keyword("enum", json::array(1, value))});
  return !All(child).value().empty();
}

bool Values::Fits(const Node& node, const json::value& value) {
  const auto same = [&](const json::value& other) { return Equal(value, other); };
  document_.GetBudget().SpendWork(node, node.Array(kNotEnum).size());
  if ((node.AllowedTypes() & TypeOf(value)) == 0) return false;
  if (std::ranges::any_of(node.Array(kNotEnum), same)) return false;
  if (value.is_number()) return NumberFits(node, value);
  if (value.is_string()) return strings_.Fits(node, value.get_string());
  if (value.is_array()) return ArrayFits(node, value.get_array());
  return !value.is_object() || ObjectFits(node, value.get_object());
}

bool Values::ArrayFits(const Node& node, const json::array& items) {
  if (!CountFits(node, "minItems", "maxItems", std::ssize(items))) return false;
  const json::array& first = node.Array("prefixItems");
  for (size_t i = 0; i < items.size(); ++i) {
    const bool fits = i < first.size()
                          ? ChildFits(node, first[i], fmt::format("prefixItems/{}", i), items[i])
                          : ChildFits(node, OrTrue(node.Find("items")), "items", items[i]);
    if (!fits) return false;
    if (!node.Has("uniqueItems")) continue;
    document_.GetBudget().SpendWork(node, i);
    const auto same = [&](const json::value& other) { return Equal(items[i], other); };
    if (std::any_of(items.begin(), items.begin() + i, same)) return false;
  }
  return true;
}

bool Values::ObjectFits(const Node& node, const json::object& members) {
  const auto is_there = [&](const std::string& name) { return members.contains(name); };
  return CountFits(node, "minProperties", "maxProperties", std::ssize(members)) &&
         std::ranges::all_of(node.Texts("required"), is_there) &&
         std::ranges::all_of(members, [&](const auto& member) {
           const std::string key(member.key());
           return AllowsKey(node, key) &&
                  ChildFits(node, PropertySchema(node, key), "properties/" + key, member.value());
         });
}

std::string Spelled(const Node& node, const json::value& value) {
  std::vector<std::string> parts;
  if (const json::array* items = value.if_array()) {
    for (const json::value& item : *items) parts.push_back(Spelled(node, item));
    return fmt::format("[{}]", fmt::join(parts, ", "));
  }
  if (const json::object* members = value.if_object()) {
    for (const auto& [key, member] : *members) {
      parts.push_back(json::serialize(key) + ": " + Spelled(node, member));
    }
    return fmt::format("{{{}}}", fmt::join(parts, ", "));
  }
  if (MayBeRounded(value)) {
    node.Refuse("a whole number in enum or const must fit in 64 bits: write it as a string");
  }
  return value.is_double() ? fmt::format("{}", value.get_double()) : json::serialize(value);
}

std::string LiteralOf(const Node& node, const json::value& value) {
  const std::string text = Spelled(node, value);
  CheckLiteral(node, text);
  return Literal(text);
}

void CheckLiteral(const Node& node, std::string_view text) {
  if (text.size() <= kMaxLiteralBytes) return;
  node.Refuse(fmt::format("a name or a value may have at most {} bytes", kMaxLiteralBytes));
}

}  // namespace outrider::schema
