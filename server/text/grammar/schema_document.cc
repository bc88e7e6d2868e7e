#include "server/text/grammar/schema_document.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <charconv>
#include <cmath>

namespace outrider::schema {
namespace {

struct Name {
  std::string_view text;
  Types types;
};

constexpr Name kTypeNames[] = {{"null", kNull},       {"boolean", kBoolean}, {"number", kNumber},
                               {"integer", kInteger}, {"string", kString},   {"array", kArray},
                               {"object", kObject}};

// With the types that each speaks of. Any other keyword is an annotation, as the standard has it.
constexpr Name kKeywords[] = {{"type"},
                              {"enum"},
                              {"const"},
                              {"$ref"},
                              {"allOf"},
                              {"anyOf"},
                              {"oneOf"},
                              {"minimum", kNumber},
                              {"maximum", kNumber},
                              {"exclusiveMinimum", kNumber},
                              {"exclusiveMaximum", kNumber},
                              {"multipleOf", kNumber},
                              {"minLength", kString},
                              {"maxLength", kString},
                              {"pattern", kString},
                              {"format", kString},
                              {"items", kArray},
                              {"prefixItems", kArray},
                              {"minItems", kArray},
                              {"maxItems", kArray},
                              {"properties", kObject},
                              {"required", kObject},
                              {"additionalProperties", kObject},
                              {"patternProperties", kObject},
                              {"propertyNames", kObject},
                              {"minProperties", kObject},
                              {"maxProperties", kObject}};

constexpr std::string_view kUnsupported[] = {
    "not",          "if",       "dependencies",     "dependentRequired",     "dependentSchemas",
    "uniqueItems",  "contains", "unevaluatedItems", "unevaluatedProperties", "$dynamicRef",
    "$recursiveRef"};

template <typename Names>
const Name* FindName(const Names& names, std::string_view text) {
  const Name* name = std::ranges::find(names, text, &Name::text);
  return name == std::end(names) ? nullptr : name;
}

json::array NamesOf(Types types) {
  json::array names;
  for (const Name& name : kTypeNames) {
    if ((types & name.types) == name.types) names.emplace_back(name.text);
  }
  return names;
}

std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    unsigned char byte = 0;
    const char* digits = text.data() + i + 1;
    const bool escaped = text[i] == '%' && i + 2 < text.size() &&
                         std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    decoded += escaped ? static_cast<char>(byte) : text[i];
    if (escaped) i += 2;
  }
  return decoded;
}

// Whether `open` lists something that `closed` would judge by its catch-all keyword.
bool Reaches(const Node& closed, const Node& open) {
  if (closed.Has("items") &&
      open.Array("prefixItems").size() > closed.Array("prefixItems").size()) {
    return true;
  }
  if (!closed.Has("additionalProperties") || *closed.Find("additionalProperties") == true) {
    return false;
  }
  return open.Has("patternProperties") ||
         std::ranges::any_of(open.Object("properties"), [&](const auto& property) {
           return !closed.Object("properties").contains(property.key());
         });
}

// Keeps the keywords that constrain, in the spelling of draft 2020-12.
void ReadKeywords(const json::object& schema, Node& node) {
  for (const auto& [keyword, value] : schema) {
    if (FindName(kKeywords, keyword) != nullptr) node.keywords[keyword] = value;
    if (std::ranges::count(kUnsupported, std::string_view(keyword)) == 0) continue;
    if (keyword == "uniqueItems" && value == false) continue;
    if (keyword == "not" && (value == true || value == json::object())) {
      node.keywords = {{"enum", json::array()}};
      return;
    }
    node.Refuse(fmt::format("the keyword {} is not supported", std::string_view(keyword)));
  }
  if (const json::value* items = schema.if_contains("items");
      items != nullptr && items->is_array()) {
    if (node.Has("prefixItems")) node.Refuse("items must be one schema beside prefixItems");
    node.keywords["prefixItems"] = *items;
    node.keywords["items"] =
        schema.contains("additionalItems") ? schema.at("additionalItems") : json::value(true);
  }
}

json::object Both(const json::value& first, const json::value& second) {
  json::object both;
  both["allOf"] = json::array{first, second};
  return both;
}

}  // namespace

Types TypeOf(const json::value& value) {
  if (value.is_double())
    return std::trunc(value.get_double()) == value.get_double() ? kInteger : kFraction;
  if (value.is_number()) return kInteger;
  if (value.is_structured()) return value.is_array() ? kArray : kObject;
  return value.is_null() ? kNull : value.is_bool() ? kBoolean : kString;
}

bool Equal(const json::value& left, const json::value& right) {
  if (left.is_number() && right.is_number() && (left.is_double() || right.is_double())) {
    return left.to_number<double>() == right.to_number<double>();
  }
  if (left.kind() != right.kind() || left.is_primitive()) return left == right;
  if (left.is_array()) return std::ranges::equal(left.get_array(), right.get_array(), Equal);
  const json::object& other = right.get_object();
  return left.get_object().size() == other.size() &&
         std::ranges::all_of(left.get_object(), [&](const auto& member) {
           return other.contains(member.key()) && Equal(member.value(), other.at(member.key()));
         });
}

void Node::Refuse(std::string_view problem) const {
  throw Error(fmt::format("{}, at {}", problem, path));
}

const json::object& Node::Object(std::string_view keyword) const {
  static const json::object none;
  const json::value* value = Find(keyword);
  if (value != nullptr && !value->is_object()) Refuse(fmt::format("{} must be an object", keyword));
  return value != nullptr ? value->get_object() : none;
}

const json::array& Node::Array(std::string_view keyword) const {
  static const json::array none;
  const json::value* value = Find(keyword);
  if (value != nullptr && !value->is_array()) Refuse(fmt::format("{} must be an array", keyword));
  return value != nullptr ? value->get_array() : none;
}

std::optional<std::string> Node::String(std::string_view keyword) const {
  const json::value* value = Find(keyword);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string()) Refuse(fmt::format("{} must be a string", keyword));
  return std::string(value->get_string());
}

std::optional<int64_t> Node::Count(std::string_view keyword) const {
  const json::value* value = Find(keyword);
  if (value == nullptr) return std::nullopt;
  if (TypeOf(*value) != kInteger || value->to_number<double>() < 0) {
    Refuse(fmt::format("{} must be an integer, 0 or more", keyword));
  }
  // No answer is as long.
  return static_cast<int64_t>(std::min(value->to_number<double>(), 1e9));
}

std::vector<std::string> Node::Required() const {
  std::vector<std::string> names;
  for (const json::value& name : Array("required")) {
    if (!name.is_string()) Refuse("required must list strings");
    names.emplace_back(name.get_string());
  }
  return names;
}

std::vector<std::string> Node::AlwaysWritten() const {
  std::vector<std::string> names = Required();
  if (Has("maxProperties")) return names;
  for (const auto& [name, schema] : Object("properties")) {
    const json::object* keys = schema.if_object();
    if (keys == nullptr || !keys->contains("const") || !keys->contains("default")) continue;
    if (Equal(keys->at("const"), keys->at("default"))) names.emplace_back(name);
  }
  return names;
}

Types Node::AllowedTypes() const {
  const json::value* type = Find("type");
  if (type == nullptr) return kAnyType;
  Types types = 0;
  for (const json::value& item : type->is_array() ? type->get_array() : json::array(1, *type)) {
    const Name* name = item.is_string() ? FindName(kTypeNames, item.get_string()) : nullptr;
    if (name == nullptr) {
      Refuse("type must be among null, boolean, integer, number, string, array and object");
    }
    types |= name->types;
  }
  return types;
}

Types Node::ImpliedTypes() const {
  Types types = 0;
  for (const auto& keyword : keywords) types |= FindName(kKeywords, keyword.key())->types;
  return types;
}

void Budget::SpendSubschema(const Node& node) {
  if (--subschemas_ < 0)
    node.Refuse(fmt::format("there are more than {} subschemas", kMaxSubschemas));
}

void Budget::SpendWork(const Node& node, size_t work) {
  work_ -= static_cast<int64_t>(work);
  if (work_ < 0) node.Refuse("the schema is too large once its parts are combined");
}

void Budget::SpendEnumValues(const Node& node, size_t values) {
  enum_values_ -= static_cast<int64_t>(values);
  if (enum_values_ < 0)
    node.Refuse(fmt::format("there are more than {} values in enums", kMaxEnumValues));
}

void Budget::SpendCounted(const Node& node, int64_t count) {
  counted_ -= count;
  if (counted_ >= 0) return;
  node.Refuse(
      fmt::format("every minLength and multipleOf, and the patterns with their repeats written "
                  "out, may add up to {}",
                  kMaxCounted));
}

Node Document::Read(const json::value& schema, std::string path, int depth) {
  Node node = {.path = std::move(path), .depth = depth};
  if (depth > kMaxSchemaDepth) {
    node.Refuse(fmt::format("the schema is nested more than {} deep", kMaxSchemaDepth));
  }
  budget_.SpendSubschema(node);
  if (schema == false) node.keywords["enum"] = json::array();
  if (schema.is_bool()) return node;
  if (!schema.is_object()) node.Refuse("a schema must be an object, true or false");
  budget_.SpendWork(node, json::serialize(schema).size());
  ReadKeywords(schema.get_object(), node);

  std::vector<Node> parts;
  if (const json::value* constant = node.Find("const")) {
    parts.push_back(node);
    parts.back().keywords = {{"enum", json::array(1, *constant)}};
    node.keywords.erase("const");
  }
  for (const json::value& part : node.Array("allOf")) parts.push_back(Child(node, part, "allOf"));
  node.keywords.erase("allOf");
  if (node.Has("$ref") && (node.keywords.size() > 1 || !parts.empty())) {
    parts.insert(parts.begin(), Target(node, depth + 1));
    node.keywords.erase("$ref");
  }
  if (parts.size() == 1 && node.keywords.empty()) return std::move(parts.front());
  for (Node& part : parts) Merge(node, Resolve(std::move(part)));
  return node;
}

Node Document::Child(const Node& parent, const json::value& schema, std::string_view step) {
  return Read(schema, fmt::format("{}/{}", parent.path, step), parent.depth + 1);
}

Node Document::Resolve(Node node) {
  while (node.Has("$ref")) node = Target(node, node.depth + 1);
  return node;
}

Node Document::Target(const Node& reference, int depth) {
  const std::string address = reference.String("$ref").value_or("");
  if (address != "#" && !address.starts_with("#/")) {
    reference.Refuse(
        fmt::format("$ref must point into this schema, as #/$defs/x does, not to {}", address));
  }
  boost::system::error_code ignored;
  const json::value* target = root_.find_pointer(PercentDecoded(address.substr(1)), ignored);
  if (target == nullptr) reference.Refuse(fmt::format("$ref finds nothing at {}", address));
  return Read(*target, address, depth);
}

void Document::Merge(Node& node, const Node& other) const {
  budget_.SpendWork(node, json::serialize(node.keywords).size());
  if (Reaches(node, other) || Reaches(other, node)) {
    node.Refuse("additionalProperties or items cannot be combined with a schema that lists more");
  }
  for (const auto& [key, value] : other.keywords) {
    const std::string_view keyword = key;
    if (node.keywords.emplace(keyword, value).second || Equal(value, *node.Find(keyword))) continue;
    json::value& own = node.keywords[keyword];
    if (keyword == "type") {
      own = NamesOf(node.AllowedTypes() & other.AllowedTypes());
    } else if (keyword == "required") {
      json::array names = node.Array(keyword);
      names.insert(names.end(), other.Array(keyword).begin(), other.Array(keyword).end());
      own = std::move(names);
    } else if (keyword == "enum") {
      budget_.SpendWork(node, node.Array(keyword).size() * other.Array(keyword).size());
      json::array shared;
      for (const json::value& item : node.Array(keyword)) {
        const auto same = [&](const json::value& another) { return Equal(item, another); };
        if (std::ranges::any_of(other.Array(keyword), same)) shared.push_back(item);
      }
      own = std::move(shared);
    } else if (keyword == "properties") {
      json::object properties = node.Object(keyword);
      for (const auto& [name, schema] : other.Object(keyword)) {
        if (!properties.emplace(name, schema).second)
          properties[name] = Both(properties[name], schema);
      }
      own = std::move(properties);
    } else if (keyword == "items" || keyword == "additionalProperties") {
      own = Both(own, value);
    } else if (own.is_number() && value.is_number() && keyword != "multipleOf") {
      const bool is_lower = keyword.starts_with("min") || keyword == "exclusiveMinimum";
      if ((value.to_number<double>() > own.to_number<double>()) == is_lower) own = value;
    } else {
      node.Refuse(fmt::format("two different values of {} cannot be combined", keyword));
    }
  }
}

}  // namespace outrider::schema
