#include "server/text/grammar/schema_document.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <charconv>
#include <cmath>
#include <limits>

#include "server/text/grammar/checkpoint.h"
#include "server/text/grammar/schema_conditions.h"

namespace outrider::schema {
namespace {

// With the types that each speaks of. Any other keyword is an annotation, as the standard has it.
constexpr Name kKeywords[] = {{"type"},
                              {"enum"},
                              {"const"},
                              {"$ref"},
                              {"allOf"},
                              {"anyOf"},
                              {"oneOf"},
                              {"not"},
                              {"if"},
                              {"then"},
                              {"else"},
                              {kNotEnum},
                              {kNotPattern, kString},
                              {"uniqueItems", kArray},
                              {"unevaluatedItems", kArray},
                              {"unevaluatedProperties", kObject},
                              {"dependencies", kObject},
                              {"dependentRequired", kObject},
                              {"dependentSchemas", kObject},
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

// With what to write instead.
constexpr std::pair<std::string_view, std::string_view> kUnsupported[] = {
    {"contains", "put that item in prefixItems, and set minItems"},
    {"$dynamicRef", "use $ref"},
    {"$recursiveRef", "use $ref"}};

template <typename Names>
const Name* FindName(const Names& names, std::string_view text) {
  const Name* name = std::ranges::find(names, text, &Name::text);
  return name == std::end(names) ? nullptr : name;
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

// Keeps the keywords that constrain, in the spelling of draft 2020-12.
void ReadKeywords(const json::object& schema, Node& node) {
  json::object& keywords = node.keywords;
  for (const auto& [keyword, value] : schema) {
    if (FindName(kKeywords, keyword) != nullptr) keywords[keyword] = value;
  }
  for (const auto& [keyword, advice] : kUnsupported) {
    if (!schema.contains(keyword)) continue;
    node.Refuse(fmt::format("the keyword {} is not supported: {}", keyword, advice));
  }
  for (const std::string_view keyword : {"pattern", "format", "multipleOf"}) {
    if (node.Has(keyword)) keywords[keyword] = json::array(1, schema.at(keyword));
  }
  if (node.Has("uniqueItems") && schema.at("uniqueItems") == false) keywords.erase("uniqueItems");
  if (node.Has("items") && schema.at("items").is_array()) {
    if (node.Has("prefixItems")) node.Refuse("items must be one schema beside prefixItems");
    keywords["prefixItems"] = schema.at("items");
    keywords.erase("items");
    if (schema.contains("additionalItems")) keywords["items"] = schema.at("additionalItems");
  }
  // Draft 4 has switches there.
  for (const auto& [strict, bound] :
       {std::pair{"exclusiveMinimum", "minimum"}, {"exclusiveMaximum", "maximum"}}) {
    if (!node.Has(strict) || !schema.at(strict).is_bool()) continue;
    keywords.erase(strict);
    if (schema.at(strict) == true && node.Has(bound)) keywords[strict] = schema.at(bound);
  }
  // OpenAPI's way to add null to a type.
  if (node.Has("type") && schema.contains("nullable") && schema.at("nullable") == true) {
    keywords["type"] = NamesOf(node.AllowedTypes() | kNull);
  }
}

// Once all parts of a schema are merged, what is unevaluated is what its own keywords do not cover.
void Cover(Node& node, std::string_view unevaluated, const json::value& schema) {
  const std::string_view rest =
      unevaluated == "unevaluatedItems" ? "items" : "additionalProperties";
  if (schema == true || node.Has(rest)) return;
  if (node.Has("anyOf") || node.Has("oneOf")) {
    node.Refuse(fmt::format("{} cannot go with a choice or a condition: use {} in each branch",
                            unevaluated, rest));
  }
  node.keywords[rest] = schema;
}

json::value Joined(const json::value& first, const json::value& second) {
  if (first == true || second == false || first == second) return second;
  if (second == true || first == false) return first;
  return Both(first, second);
}

// What only one of them lists falls under the other's `additionalProperties`.
json::object MergedProperties(const Node& first, const Node& second) {
  json::object merged;
  for (const auto& [one, other] : {std::pair{&first, &second}, {&second, &first}}) {
    const json::value& others = OrTrue(other->Find("additionalProperties"));
    const auto refuse_if = [&](bool patterned) {
      if (!patterned || others == true) return;
      first.Refuse(
          "additionalProperties and patternProperties cannot be combined with another schema's "
          "keywords for properties: write them in one schema");
    };
    refuse_if(one->Has("patternProperties"));
    for (const auto& [name, schema] : one->Object("properties")) {
      const json::value* theirs = other->Object("properties").if_contains(name);
      refuse_if(theirs == nullptr && other->Has("patternProperties"));
      merged.emplace(name, Joined(schema, theirs != nullptr ? *theirs : others));
    }
  }
  return merged;
}

json::array MergedPrefix(const Node& first, const Node& second) {
  const auto item = [](const Node& node, size_t index) -> const json::value& {
    const json::array& listed = node.Array("prefixItems");
    return index < listed.size() ? listed[index] : OrTrue(node.Find("items"));
  };
  json::array merged(
      std::max(first.Array("prefixItems").size(), second.Array("prefixItems").size()));
  for (size_t i = 0; i < merged.size(); ++i) merged[i] = Joined(item(first, i), item(second, i));
  return merged;
}

}  // namespace

json::array NamesOf(Types types) {
  json::array names;
  for (const Name& name : kTypeNames) {
    if ((types & name.types) == name.types) names.emplace_back(name.text);
  }
  return names;
}

long double Exact(const json::value& number) {
  static_assert(std::numeric_limits<long double>::digits >= 64);
  if (number.is_double()) return number.get_double();
  if (number.is_int64()) return number.get_int64();
  return number.get_uint64();
}

bool MayBeRounded(const json::value& value) {
  return value.is_double() && std::abs(value.get_double()) >= 0x1p63;
}

json::object Keyword(std::string_view name, json::value value) {
  json::object schema;
  schema[name] = std::move(value);
  return schema;
}

json::object Both(const json::value& first, const json::value& second) {
  return Keyword("allOf", json::array{first, second});
}

const json::value& OrTrue(const json::value* schema) {
  static const json::value anything = true;
  return schema != nullptr ? *schema : anything;
}

bool Equal(const json::value& left, const json::value& right) {
  if (left.is_number() && right.is_number()) return Exact(left) == Exact(right);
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

std::vector<std::string> Node::Texts(std::string_view keyword) const {
  std::vector<std::string> texts;
  for (const json::value& text : Array(keyword)) {
    if (!text.is_string()) {
      Refuse(fmt::format("{} must {}", keyword,
                         keyword == "required" ? "list strings" : "be a string"));
    }
    texts.emplace_back(text.get_string());
  }
  return texts;
}

std::vector<std::string> Node::AlwaysWritten() const {
  std::vector<std::string> names = Texts("required");
  if (Has("maxProperties") || Has("enum")) return names;
  for (const auto& [name, schema] : Object("properties")) {
    const json::object* keys = schema.if_object();
    if (keys == nullptr || !keys->contains("const") || !keys->contains("default")) continue;
    if (Equal(keys->at("const"), keys->at("default"))) names.emplace_back(name);
  }
  return names;
}

bool Node::WritesOtherKeys() const {
  if (!Object("patternProperties").empty()) return true;
  if (const json::value* others = Find("additionalProperties")) return *others != false;
  const auto barred = [](const auto& property) { return property.value() == false; };
  return Has("propertyNames") ||
         (Array("required").empty() && std::ranges::all_of(Object("properties"), barred));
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
  Checkpoint(64);
  if (--subschemas_ < 0)
    node.Refuse(fmt::format("there are more than {} subschemas", kMaxSubschemas));
}

void Budget::SpendWork(const Node& node, size_t work) {
  Checkpoint(work);
  work_ -= static_cast<int64_t>(work);
  if (work_ < 0) node.Refuse("the schema is too large once its parts are combined");
}

void Budget::SpendEnumValues(const Node& node, size_t values) {
  enum_values_ -= static_cast<int64_t>(values);
  if (enum_values_ < 0)
    node.Refuse(fmt::format("there are more than {} values in enums", kMaxEnumValues));
}

Node Document::Keywords(const json::value& schema, std::string path, int depth) {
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
  return node;
}

Node Document::Read(const json::value& schema, std::string path, int depth) {
  Node node = Keywords(schema, std::move(path), depth);
  json::object unevaluated;
  for (const std::string_view keyword : {"unevaluatedItems", "unevaluatedProperties"}) {
    if (node.Has(keyword)) unevaluated[keyword] = *node.Find(keyword);
    node.keywords.erase(keyword);
  }
  std::vector<Node> parts;
  if (const json::value* constant = node.Find("const")) {
    parts.push_back(node);
    parts.back().keywords = {{"enum", json::array(1, *constant)}};
    node.keywords.erase("const");
  }
  for (const json::value& part : node.Array("allOf")) parts.push_back(Child(node, part, "allOf"));
  node.keywords.erase("allOf");
  for (const json::value& condition : TakeConditions(*this, node)) {
    parts.push_back(Read(condition, node.path, depth));
  }
  if (node.Has("$ref") && node.keywords.size() + parts.size() + unevaluated.size() > 1) {
    parts.insert(parts.begin(), Target(node, depth + 1));
    node.keywords.erase("$ref");
  }
  if (parts.size() == 1 && node.keywords.empty() && unevaluated.empty())
    return std::move(parts.front());
  for (Node& part : parts) Merge(node, Resolve(std::move(part)));
  for (const auto& [keyword, rest] : unevaluated) Cover(node, keyword, rest);
  return node;
}

Node Document::Child(const Node& parent, const json::value& schema, std::string_view step) {
  return Read(schema, fmt::format("{}/{}", parent.path, step), parent.depth + 1);
}

Node Document::Resolve(Node node) {
  while (node.Has("$ref")) node = Target(node, node.depth + 1);
  return node;
}

const json::value& Document::Referent(const Node& reference) const {
  const std::string address = reference.String("$ref").value_or("");
  if (address != "#" && !address.starts_with("#/")) {
    reference.Refuse(
        fmt::format("$ref must point into this schema, as #/$defs/x does, not to {}", address));
  }
  boost::system::error_code ignored;
  const json::value* target = root_.find_pointer(PercentDecoded(address.substr(1)), ignored);
  if (target == nullptr) reference.Refuse(fmt::format("$ref finds nothing at {}", address));
  return *target;
}

Node Document::Target(const Node& reference, int depth) {
  return Read(Referent(reference), reference.String("$ref").value_or(""), depth);
}

void Document::Merge(Node& node, const Node& other) const {
  budget_.SpendWork(node, json::serialize(node.keywords).size());
  json::object properties = MergedProperties(node, other);
  json::array prefix = MergedPrefix(node, other);
  for (const auto& [key, value] : other.keywords) {
    const std::string_view keyword = key;
    if (node.keywords.emplace(keyword, value).second || Equal(value, *node.Find(keyword))) continue;
    if (keyword == "properties" || keyword == "prefixItems") continue;
    json::value& own = node.keywords[keyword];
    if (keyword == "type") {
      own = NamesOf(node.AllowedTypes() & other.AllowedTypes());
    } else if (keyword == "required" || keyword == "pattern" || keyword == "format" ||
               keyword == "multipleOf" || keyword == kNotEnum || keyword == kNotPattern) {
      json::array all = node.Array(keyword);
      all.insert(all.end(), other.Array(keyword).begin(), other.Array(keyword).end());
      own = std::move(all);
    } else if (keyword == "anyOf" || keyword == "oneOf") {
      // The other's choice is made within each branch.
      budget_.SpendWork(node, node.Array(keyword).size() * json::serialize(value).size());
      for (json::value& branch : own.get_array()) {
        const bool derived = branch.is_object() && branch.get_object().contains(kDerived);
        branch = Both(branch, Keyword(keyword, value));
        if (derived) branch.get_object()[kDerived] = true;
      }
    } else if (keyword == "enum") {
      budget_.SpendWork(node, node.Array(keyword).size() * other.Array(keyword).size());
      json::array shared;
      for (const json::value& item : node.Array(keyword)) {
        const auto same = [&](const json::value& another) { return Equal(item, another); };
        if (std::ranges::any_of(other.Array(keyword), same)) shared.push_back(item);
      }
      own = std::move(shared);
    } else if (keyword == "items" || keyword == "additionalProperties" ||
               keyword == "propertyNames") {
      own = Joined(own, value);
    } else if (keyword == "patternProperties") {
      json::object patterns = node.Object(keyword);
      for (const auto& [pattern, schema] : other.Object(keyword)) {
        patterns[pattern] = Joined(OrTrue(node.Object(keyword).if_contains(pattern)), schema);
      }
      own = std::move(patterns);
    } else if (own.is_number() && value.is_number()) {
      const bool is_lower = keyword.starts_with("min") || keyword == "exclusiveMinimum";
      if ((Exact(value) > Exact(own)) == is_lower) own = value;
    } else {
      node.Refuse(fmt::format("{} has a value of the wrong type", keyword));
    }
  }
  if (!properties.empty()) node.keywords["properties"] = std::move(properties);
  if (!prefix.empty()) node.keywords["prefixItems"] = std::move(prefix);
}

}  // namespace outrider::schema
