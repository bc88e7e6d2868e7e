#include "server/text/grammar/schema_rewriter.h"

#include <fmt/format.h>
#include <xgrammar/grammar.h>

#include <algorithm>
#include <boost/json/serialize.hpp>

#include "server/text/grammar/schema_choices.h"
#include "server/text/grammar/schema_numbers.h"
#include "server/text/grammar/schema_sets.h"

namespace outrider::schema {
namespace {

constexpr std::string_view kDefinitions = "#/$defs/";
constexpr size_t kMaxReferenceChain = 256;
// Other keys must differ from the listed ones, which takes a state for each character.
constexpr size_t kLongestKeyBesideOthers = 128;

json::value AnyOf(const json::array& options) {
  json::array possible;
  for (const json::value& option : options) {
    if (option != false) possible.push_back(option);
  }
  if (possible.size() <= 1) return possible.empty() ? json::value(false) : possible.front();
  return json::object{{"anyOf", std::move(possible)}};
}

// XGrammar's would write half of a surrogate pair.
std::string WithWholeEscapes(std::string ebnf) {
  constexpr std::string_view kEscapes = R"ebnf(
basic_escape ::= ["\\/bfnrt] | "u" ([0-9a-cA-CeEfF] hex | [dD] [0-7]) hex hex
    | "u" [dD] [89abAB] hex hex "\\u" [dD] [c-fC-F] hex hex
hex ::= [0-9a-fA-F])ebnf";
  const size_t rule = ebnf.insert(0, "\n").find("\nbasic_escape ::=");
  if (rule != std::string::npos) ebnf.replace(rule, ebnf.find('\n', rule + 1) - rule, kEscapes);
  return ebnf;
}

// Copies the keywords for a least and a most count, and returns whether any count fits.
bool CopyCounts(const Node& node, std::string_view least, std::string_view most,
                json::object& out) {
  const int64_t low = node.Count(least).value_or(0);
  if (low > kMaxLeastCount) node.Refuse(fmt::format("{} may be at most {}", least, kMaxLeastCount));
  if (low > 0) out[least] = low;
  const std::optional<int64_t> high = node.Count(most);
  if (high) out[most] = *high;
  return low <= high.value_or(low);
}

// Returns whether any number of keys fits.
bool LimitKeyCount(const Node& node, json::object& out) {
  const Node written = {out};
  const auto listed = std::ssize(written.Object("properties"));
  const auto required = std::ssize(written.Array("required"));
  const int64_t least = node.Count("minProperties").value_or(0);
  // Other keys may repeat, and then count as one.
  if (out["additionalProperties"] != false && least > required + 1) {
    if (least > listed) {
      node.Refuse(
          "minProperties cannot count keys that are not listed: list them in properties, or use "
          "an array of pairs with minItems");
    }
    out["additionalProperties"] = false;
    out.erase("propertyNames");
  }
  const bool open = out["additionalProperties"] != false;
  if ((!open && least > listed) || required > node.Count("maxProperties").value_or(required)) {
    return false;
  }
  if (!open && node.Count("maxProperties") >= listed) out.erase("maxProperties");
  const int64_t count = out.contains("maxProperties") ? *node.Count("maxProperties") : least;
  if (listed * std::min(count, listed) > kMaxLeastCount) {
    node.Refuse("minProperties and maxProperties cannot count so many properties: use required");
  }
  return true;
}

}  // namespace

Rewriter::Rewriter(bool has_quoted_values) {
  if (!has_quoted_values) return;
  quoted_.emplace(rules_, strings_, [this](json::value part) { return NameRule(std::move(part)); });
}

json::value Rewriter::Add(const json::value& schema, const Notation& notation) {
  document_.emplace(schema, budget_);
  names_.clear();
  const auto rewrite = [&](const Node& node, const Notation& written) {
    json::value result = Rewrite(node, written);
    if (result != false) return result;
    throw Error(
        fmt::format("no value {}can fit the schema, at {}",
                    notation.tagged != nullptr || quoted_ ? "in this model's form of call " : "",
                    impossible_at_));
  };
  json::value root = rewrite(document_->Read(schema, "#", 0), notation);
  while (!pending_.empty()) {
    const auto [name, target, bare] = std::move(pending_.back());
    pending_.pop_back();
    json::value definition = rewrite(target, {.bare = bare});
    definitions_[name] = std::move(definition);
  }
  std::set<std::string> open;
  std::set<std::string> checked;
  for (const auto& [target, name] : names_) {
    if (Progresses(definitions_[name], open, checked)) continue;
    throw Error("a $ref leads back to itself, with no object or array between, at " + target.first);
  }
  return root;
}

std::string Rewriter::AddRule(const json::value& parameters,
                              const std::optional<ArgumentTags>& tags) {
  if (!tags) return NameRule(Add(parameters));
  const TaggedArguments tagged(*tags, parameters, rules_, strings_);
  return NameRule(Add(parameters, {&tagged}));
}

std::string Rewriter::NameRule(json::value rewritten) {
  // XGrammar names a reference's rule by the letters of its address.
  std::string name = "named_";
  for (const char digit : std::to_string(named_.size()))
    name += static_cast<char>(digit - '0' + 'a');
  definitions_[name] = std::move(rewritten);
  named_.emplace_back(json::object{{"$ref", fmt::format("{}{}", kDefinitions, name)}});
  return "defs_" + name;
}

std::string Rewriter::Finish(json::value root) {
  root.as_object()["$defs"] = definitions_;
  return rules_.Complete(WithWholeEscapes(
      xgrammar::Grammar::FromJSONSchema(json::serialize(root), /*any_whitespace=*/false,
                                        /*indent=*/std::nullopt, std::pair{Comma(), ": "})
          .ToString()));
}

// XGrammar takes two schemas for one if they differ only in the order of keys, or under a key that
// is named like an annotation, such as a property called "title".
json::object Rewriter::Marked(json::object schema) {
  schema["x-mark"] = ++marks_;
  return schema;
}

json::value Rewriter::Rewrite(const Node& node, const Notation& notation) {
  try {
    json::value result = RewriteKeywords(node, notation);
    if (result != false) {
      impossible_at_.clear();
    } else if (!impossible_at_.starts_with(node.path + "/properties/")) {
      impossible_at_ = node.path;
    }
    return result;
  } catch (const Unenforceable& problem) {
    std::vector<std::string_view> keywords;
    for (const auto& keyword : node.keywords) {
      if (keyword.key() != "type") keywords.emplace_back(keyword.key());
    }
    node.Refuse(
        fmt::format("{} cannot be enforced: {}", fmt::join(keywords, " with "), problem.what()));
  }
}

json::value Rewriter::RewriteKeywords(const Node& node, const Notation& notation) {
  if (node.Has("$ref")) {
    return notation.tagged != nullptr ? Rewrite(document_->Resolve(node), notation)
                                      : RewriteReference(node, notation.bare);
  }
  if (node.Has("anyOf") || node.Has("oneOf")) {
    json::array options;
    for (const Node& branch : Branches(*document_, node))
      options.push_back(Rewrite(branch, notation));
    return AnyOf(options);
  }
  if (!node.Has("enum")) return RewriteTypes(node, notation);
  if (notation.tagged != nullptr && !node.Array("enum").empty()) {
    node.Refuse(
        "enum and const cannot list whole arguments in this model's form of call: put them on the "
        "properties");
  }
  return RewriteEnum(node, notation.bare);
}

json::value Rewriter::RewriteChild(const Node& parent, const json::value& schema,
                                   std::string_view step, const std::optional<Bare>& bare) {
  return Rewrite(document_->Child(parent, schema, step), {.bare = bare});
}

json::value Rewriter::RewriteTypes(const Node& node, const Notation& notation) {
  const std::optional<Bare>& bare = notation.bare;
  if (node.keywords.empty()) {
    // Whatever its reader makes of a bare text fits.
    if (bare) return strings_.Rewrite(node, Bare{kString, bare->barred});
    return quoted_ ? quoted_->Any() : json::object();
  }
  Types types =
      node.Has("type") || node.ImpliedTypes() == 0 ? node.AllowedTypes() : node.ImpliedTypes();
  if (bare) types &= bare->types;
  for (const json::value& value : node.Array(kNotEnum)) {
    if (!value.is_structured() || (types & TypeOf(value)) == 0) continue;
    node.Refuse("not cannot bar one array or object: list what is allowed in an anyOf");
  }
  json::array options;
  if ((types & kObject) != 0) options.push_back(RewriteObject(node, notation.tagged));
  if ((types & kArray) != 0) options.push_back(RewriteArray(node));
  if ((types & kString) != 0) {
    options.push_back(quoted_ && !bare ? quoted_->String(node) : strings_.Rewrite(node, bare));
  }
  if ((types & kNumber) != 0)
    options.push_back(RewriteNumber(node, (types & kFraction) == 0, rules_));
  if ((types & (kBoolean | kNull)) != 0) {
    Node rest = node;
    rest.keywords["type"] = NamesOf(types & (kBoolean | kNull));
    options.push_back(RewriteEnum(rest, bare));
  }
  return AnyOf(options);
}

json::value Rewriter::RewriteEnum(const Node& node, const std::optional<Bare>& bare) {
  budget_.SpendEnumValues(node, node.Array("enum").size());
  const std::vector<std::string> texts = Literals(node, GetValues().All(node).value(), bare);
  if (texts.empty()) return false;
  return Rules::Reference(rules_.Add(fmt::format("{}", fmt::join(texts, " | "))));
}

std::vector<std::string> Rewriter::Literals(const Node& node, const json::array& values,
                                            const std::optional<Bare>& bare) {
  std::vector<std::string> texts;
  for (const json::value& value : values) {
    if (bare) {
      std::ranges::move(BareLiterals(node, value, *bare, strings_), std::back_inserter(texts));
    } else if (!quoted_) {
      texts.push_back(LiteralOf(node, value));
    } else if (std::optional<std::string> text = quoted_->LiteralOf(node, value)) {
      texts.push_back(std::move(*text));
    }
  }
  return texts;
}

json::value Rewriter::RewriteReference(const Node& node, const std::optional<Bare>& bare) {
  const auto [entry, is_new] = names_.try_emplace({node.String("$ref").value_or(""), bare});
  if (is_new) {
    entry->second = fmt::format("d{}", ++marks_);
    pending_.emplace_back(entry->second, document_->Target(node, 0), bare);
  }
  return json::object{{"$ref", fmt::format("{}{}", kDefinitions, entry->second)}};
}

// A reference must not reach itself before any bracket is written.
bool Rewriter::Progresses(const json::value& schema, std::set<std::string>& open,
                          std::set<std::string>& checked) const {
  if (const json::value* options = schema.as_object().if_contains("anyOf")) {
    return std::ranges::all_of(options->as_array(), [&](const json::value& option) {
      return Progresses(option, open, checked);
    });
  }
  const json::value* address = schema.as_object().if_contains("$ref");
  if (address == nullptr) return true;
  const std::string name(address->as_string().subview(kDefinitions.size()));
  if (checked.contains(name)) return true;
  if (!open.insert(name).second || open.size() > kMaxReferenceChain) return false;
  if (!Progresses(definitions_.at(name), open, checked)) return false;
  open.erase(name);
  checked.insert(name);
  return true;
}

json::value Rewriter::RewriteArray(const Node& node) {
  json::object out = {{"type", "array"}};
  if (!CopyCounts(node, "minItems", "maxItems", out)) return false;
  if (node.Has("uniqueItems") && node.Count("maxItems").value_or(2) > 1) {
    const std::optional<json::array> values =
        GetValues().All(document_->Child(node, OrTrue(node.Find("items")), "items"));
    if (!values || !node.Array("prefixItems").empty()) {
      node.Refuse(
          "uniqueItems can be enforced only where all items come from one enum or a small range of "
          "integers: list them, or leave it out (in Pydantic, list for set) and drop repeats "
          "afterwards");
    }
    budget_.SpendEnumValues(node, values->size());
    return RewriteSet(node, Literals(node, *values, std::nullopt), Comma(), rules_);
  }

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

json::value Rewriter::RewriteObject(const Node& node, const TaggedArguments* tagged) {
  json::object out = {{"type", "object"}};
  if (!CopyCounts(node, "minProperties", "maxProperties", out)) return false;
  if (!AddProperties(node, tagged, out)) return false;
  AddOtherKeys(node, tagged, out);
  if (!LimitKeyCount(node, out)) return false;
  if (quoted_) return quoted_->Object(std::move(out));
  if (tagged == nullptr) return Marked(std::move(out));
  return Rules::Reference(
      tagged->Write(out, [&](json::value part) { return NameRule(std::move(part)); }));
}

// Returns whether every required property can have a value.
bool Rewriter::AddProperties(const Node& node, const TaggedArguments* tagged, json::object& out) {
  json::object listed = node.Object("properties");
  std::set<std::string> required;
  for (const std::string& name : node.AlwaysWritten()) {
    required.insert(name);
    listed.emplace(name, true);
  }
  if (listed.size() > kMaxProperties) {
    node.Refuse(fmt::format("an object may have at most {} properties", kMaxProperties));
  }
  Values values = GetValues();
  json::object properties;
  for (const auto& member : listed) {
    const std::string name(member.key());
    CheckLiteral(node, name);
    const bool is_allowed =
        values.AllowsKey(node, name) && (!quoted_ || quoted_->CanWrite(json::string(name)));
    json::value property =
        RewriteChild(node, is_allowed ? values.PropertySchema(node, name) : json::value(false),
                     "properties/" + name,
                     tagged != nullptr ? std::optional(tagged->ValueOf(node, name)) : std::nullopt);
    if (property == false && required.contains(name)) return false;
    if (property != false) properties[name] = std::move(property);
  }
  impossible_at_.clear();
  out["properties"] = std::move(properties);
  out["required"] = json::array(required.begin(), required.end());
  return true;
}

void Rewriter::AddOtherKeys(const Node& node, const TaggedArguments* tagged, json::object& out) {
  out["additionalProperties"] = false;
  const json::object& patterns = node.Object("patternProperties");
  if (patterns.size() > 1) {
    node.Refuse("patternProperties may have one pattern: join them with |, or list the properties");
  }
  std::vector<std::string> listed = node.Texts("required");
  for (const auto& property : node.Object("properties")) listed.emplace_back(property.key());
  std::optional<Bare> bare_key;
  std::optional<Bare> bare_value;
  if (tagged != nullptr) {
    // A key that another branch lists would be read by its type there.
    for (const auto& [name, types] : tagged->Listed()) listed.push_back(name);
    bare_key = tagged->OtherKey();
    bare_value = tagged->OtherValue();
  }
  if (quoted_) bare_key = QuotedValues::OtherKey();
  const auto too_long = [](const std::string& name) {
    return name.size() > kLongestKeyBesideOthers;
  };
  if (!node.WritesOtherKeys() || std::ranges::any_of(listed, too_long)) return;
  const std::string keyword = patterns.empty() ? "additionalProperties" : "patternProperties";
  json::value value =
      RewriteChild(node, patterns.empty() ? OrTrue(node.Find(keyword)) : patterns.begin()->value(),
                   keyword, bare_value);
  if (value == false) return;

  Node key = {.path = node.path + "/" + keyword, .depth = node.depth + 1};
  if (const json::value* names = node.Find("propertyNames")) {
    key = document_->Resolve(document_->Child(node, *names, "propertyNames"));
  }
  json::object limits = quoted_ ? QuotedValues::OtherKeyLimits() : json::object();
  limits["type"] = "string";
  if (!listed.empty()) limits[kNotEnum] = json::array(listed.begin(), listed.end());
  if (!patterns.empty()) limits["pattern"] = json::array(1, json::string(patterns.begin()->key()));
  document_->Merge(key, {limits});
  json::value names = Rewrite(key, {.bare = bare_key});
  if (names == false) return;
  if (names != Keyword("type", "string")) out["propertyNames"] = std::move(names);
  out["additionalProperties"] = std::move(value);
}

}  // namespace outrider::schema
