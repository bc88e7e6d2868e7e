#include "server/text/grammar/schema_rewriter.h"

#include <fmt/core.h>
#include <xgrammar/grammar.h>

#include <algorithm>
#include <boost/json/serialize.hpp>

#include "server/text/grammar/schema_choices.h"
#include "server/text/grammar/schema_scalars.h"

namespace outrider::schema {
namespace {

constexpr std::string_view kDefinitions = "#/$defs/";
constexpr size_t kMaxReferenceChain = 256;

json::value AnyOf(const json::array& options) {
  json::array possible;
  for (const json::value& option : options) {
    if (option != false) possible.push_back(option);
  }
  if (possible.size() <= 1) return possible.empty() ? json::value(false) : possible.front();
  return json::object{{"anyOf", std::move(possible)}};
}

const json::value& OrTrue(const json::value* schema) {
  static const json::value anything = true;
  return schema != nullptr ? *schema : anything;
}

// XGrammar keeps other keys from repeating a listed one only if that is ASCII with no escape, and
// recurses for each of its bytes.
bool IsPlainKey(std::string_view key) {
  return key.size() <= 128 && std::ranges::all_of(key, [](char byte) {
           return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
         });
}

}  // namespace

json::value Rewriter::Add(const json::value& schema) {
  document_.emplace(schema, budget_);
  names_.clear();
  json::value root = Rewrite(document_->Read(schema, "#", 0));
  if (root == false) throw Error("no value can fit the schema");
  while (!pending_.empty()) {
    const auto [name, target] = std::move(pending_.back());
    pending_.pop_back();
    json::value definition = Rewrite(target);
    if (definition == false) target.Refuse("no value can fit the schema");
    definitions_[name] = std::move(definition);
  }
  std::set<std::string> open;
  std::set<std::string> checked;
  for (const auto& [address, name] : names_) RequireProgress(definitions_[name], open, checked);
  return root;
}

json::value Rewriter::Record(const json::object& properties) {
  json::array names;
  for (const auto& property : properties) names.emplace_back(property.key());
  return Marked({{"type", "object"}, {"properties", properties}, {"required", names}});
}

std::string Rewriter::Finish(json::value root) {
  root.as_object()["$defs"] = definitions_;
  return strings_.Complete(
      xgrammar::Grammar::FromJSONSchema(json::serialize(root), /*any_whitespace=*/false,
                                        /*indent=*/std::nullopt, std::pair{", ", ": "})
          .ToString());
}

// XGrammar takes two schemas for one if they differ only in the order of keys, or under a key that
// is named like an annotation, such as a property called "title".
json::object Rewriter::Marked(json::object schema) {
  schema["x-mark"] = ++marks_;
  return schema;
}

json::value Rewriter::Rewrite(const Node& node) {
  if (node.Has("$ref")) return RewriteReference(node);
  if (node.Has("anyOf") || node.Has("oneOf")) {
    json::array options;
    for (const Node& branch : Branches(*document_, node)) options.push_back(Rewrite(branch));
    return AnyOf(options);
  }
  return node.Has("enum") ? RewriteEnum(node) : RewriteTypes(node);
}

json::value Rewriter::RewriteChild(const Node& parent, const json::value& schema,
                                   std::string_view step) {
  return Rewrite(document_->Child(parent, schema, step));
}

json::value Rewriter::RewriteTypes(const Node& node) {
  if (node.keywords.empty()) return json::object();
  const Types types = node.Has("type") ? node.AllowedTypes() : node.ImpliedTypes();
  json::array options;
  if ((types & kObject) != 0) options.push_back(RewriteObject(node));
  if ((types & kArray) != 0) options.push_back(RewriteArray(node));
  if ((types & kString) != 0) options.push_back(strings_.Rewrite(node, budget_));
  if ((types & kNumber) != 0)
    options.push_back(RewriteNumber(node, (types & kFraction) == 0, budget_));
  if ((types & kBoolean) != 0) options.emplace_back(json::object{{"type", "boolean"}});
  if ((types & kNull) != 0) options.emplace_back(json::object{{"type", "null"}});
  return AnyOf(options);
}

json::value Rewriter::RewriteEnum(const Node& node) {
  budget_.SpendEnumValues(node, node.Array("enum").size());
  json::array values = AllowedValues(node);
  if (values.empty()) return false;
  return Marked({{"enum", std::move(values)}});
}

json::value Rewriter::RewriteReference(const Node& node) {
  const auto [entry, is_new] = names_.try_emplace(node.String("$ref").value_or(""));
  if (is_new) {
    entry->second = fmt::format("d{}", ++marks_);
    pending_.emplace_back(entry->second, document_->Target(node, 0));
  }
  return json::object{{"$ref", fmt::format("{}{}", kDefinitions, entry->second)}};
}

// A reference must not reach itself before any bracket is written.
void Rewriter::RequireProgress(const json::value& schema, std::set<std::string>& open,
                               std::set<std::string>& checked) const {
  if (const json::value* options = schema.as_object().if_contains("anyOf")) {
    for (const json::value& option : options->as_array()) RequireProgress(option, open, checked);
  }
  const json::value* address = schema.as_object().if_contains("$ref");
  if (address == nullptr) return;
  const std::string name(address->as_string().subview(kDefinitions.size()));
  if (checked.contains(name)) return;
  if (!open.insert(name).second || open.size() > kMaxReferenceChain) {
    throw Error("a $ref leads back to itself, with no object or array between");
  }
  RequireProgress(definitions_.at(name), open, checked);
  open.erase(name);
  checked.insert(name);
}

json::value Rewriter::RewriteArray(const Node& node) {
  json::object out = {{"type", "array"}};
  if (!CopyCounts(node, "minItems", "maxItems", out)) return false;

  json::value rest = RewriteChild(node, OrTrue(node.Find("items")), "items");
  json::array first;
  for (const json::value& schema : node.Array("prefixItems")) {
    json::value item = RewriteChild(node, schema, fmt::format("prefixItems/{}", first.size()));
    if (item == false || std::ssize(first) == node.Count("maxItems")) {
      rest = false;
      break;
    }
    first.push_back(std::move(item));
  }
  if (rest == false && node.Count("minItems") > std::ssize(first)) return false;
  if (!first.empty()) out["prefixItems"] = std::move(first);
  out["items"] = std::move(rest);
  return out;
}

json::value Rewriter::RewriteObject(const Node& node) {
  json::object out = {{"type", "object"}};
  if (!CopyCounts(node, "minProperties", "maxProperties", out)) return false;
  const bool lists = !node.Object("properties").empty() || !node.Array("required").empty();
  if (!lists) {
    AddFreeKeys(node, out);
  } else if (!AddProperties(node, out)) {
    return false;
  }
  LimitKeyCount(node, out);
  return Marked(std::move(out));
}

void Rewriter::LimitKeyCount(const Node& node, json::object& out) {
  const Node written = {out};
  const bool open = out["additionalProperties"] != false || out.contains("patternProperties");
  const auto listed = std::ssize(written.Object("properties"));
  // Free keys may repeat, and then count as one.
  if (open && node.Count("minProperties") > std::ssize(written.Array("required")) + 1) {
    node.Refuse("minProperties may ask for only one key that is not required");
  }
  if (!open && node.Count("maxProperties") >= listed) out.erase("maxProperties");
  if (out.contains("minProperties") || out.contains("maxProperties")) {
    const int64_t count =
        node.Count(out.contains("maxProperties") ? "maxProperties" : "minProperties").value_or(0);
    if (listed * std::min(count, listed) > kMaxLeastCount) {
      node.Refuse("minProperties and maxProperties cannot count so many properties");
    }
  }
}

// The only keys that it may have, if `propertyNames` lists them.
std::optional<std::set<std::string>> Rewriter::NamedKeys(const Node& node) {
  const json::value* names = node.Find("propertyNames");
  if (names == nullptr) return std::nullopt;
  const Node key = document_->Resolve(document_->Child(node, *names, "propertyNames"));
  if (!key.Has("enum") || key.keywords.size() > (key.Has("type") ? 2U : 1U)) {
    node.Refuse("beside properties or required, propertyNames must be an enum and no more");
  }
  budget_.SpendEnumValues(key, key.Array("enum").size());
  std::set<std::string> keys;
  for (const json::value& name : key.Array("enum")) {
    if (name.is_string() && (key.AllowedTypes() & kString) != 0) keys.emplace(name.get_string());
  }
  return keys;
}

// Returns whether every required property can have a value.
bool Rewriter::AddProperties(const Node& node, json::object& out) {
  if (node.Has("patternProperties")) {
    node.Refuse("patternProperties cannot go with properties or required");
  }
  const json::value* others = node.Find("additionalProperties");
  json::object schemas = node.Object("properties");
  std::set<std::string> required;
  for (const std::string& name : node.AlwaysWritten()) {
    required.insert(name);
    schemas.emplace(name, OrTrue(others));
  }
  const std::optional<std::set<std::string>> named = NamedKeys(node);
  if (named) {
    for (const std::string& name : *named) schemas.emplace(name, OrTrue(others));
  }
  if (schemas.size() > kMaxProperties) {
    node.Refuse(fmt::format("an object may have at most {} properties", kMaxProperties));
  }
  // Other keys are written only if the schema asks for them.
  bool open = others != nullptr && !named;
  json::object properties;
  for (const auto& [key, schema] : schemas) {
    const std::string name(key);
    CheckLiteral(node, name);
    json::value property = named && !named->contains(name)
                               ? json::value(false)
                               : RewriteChild(node, schema, "properties/" + name);
    if (property == false && required.contains(name)) return false;
    open = open && property != false && IsPlainKey(name);
    if (property != false) properties[name] = std::move(property);
  }
  out["properties"] = std::move(properties);
  out["required"] = json::array(required.begin(), required.end());
  out["additionalProperties"] = open ? RewriteChild(node, *others, "additionalProperties") : false;
  return true;
}

void Rewriter::AddFreeKeys(const Node& node, json::object& out) {
  const json::object& patterns = node.Object("patternProperties");
  if (patterns.size() + (node.Has("propertyNames") ? 1 : 0) > 1) {
    node.Refuse("an object may have one of patternProperties, or else propertyNames");
  }
  if (!patterns.empty()) {
    const auto& [pattern, schema] = *patterns.begin();
    const std::string key = RewritePattern(node, pattern, budget_);
    json::value value = RewriteChild(node, schema, "patternProperties");
    if (value != false) out["patternProperties"].emplace_object()[key] = value;
    out["additionalProperties"] = false;
    return;
  }
  json::value value =
      RewriteChild(node, OrTrue(node.Find("additionalProperties")), "additionalProperties");
  if (const json::value* names = node.Find("propertyNames"); names != nullptr && value != false) {
    Node key = document_->Resolve(document_->Child(node, *names, "propertyNames"));
    document_->Merge(key, {{{"type", "string"}}});
    json::value rewritten = Rewrite(key);
    if (rewritten == false) value = false;
    if (rewritten != false) out["propertyNames"] = std::move(rewritten);
  }
  out["additionalProperties"] = std::move(value);
}

}  // namespace outrider::schema
