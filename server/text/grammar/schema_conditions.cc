#include "server/text/grammar/schema_conditions.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/text/grammar/automaton.h"

namespace outrider::schema {
namespace {

struct Reversal {
  std::string_view keyword;
  std::string_view type;
  std::string_view opposite;
  // Added to a count.
  int shift = 0;
};

constexpr Reversal kReversals[] = {{"minimum", "number", "exclusiveMaximum"},
                                   {"maximum", "number", "exclusiveMinimum"},
                                   {"exclusiveMinimum", "number", "maximum"},
                                   {"exclusiveMaximum", "number", "minimum"},
                                   {"minLength", "string", "maxLength", -1},
                                   {"maxLength", "string", "minLength", 1},
                                   {"minItems", "array", "maxItems", -1},
                                   {"maxItems", "array", "minItems", 1},
                                   {"minProperties", "object", "maxProperties", -1},
                                   {"maxProperties", "object", "minProperties", 1}};

json::object Typed(std::string_view type, json::object schema) {
  schema["type"] = type;
  return schema;
}

json::value Cases(const json::array& schemas) {
  json::array branches;
  for (const json::value& schema : schemas) {
    if (schema == false) continue;
    json::object branch =
        schema.is_object() ? schema.get_object() : Keyword("allOf", json::array(1, schema));
    branch[kDerived] = true;
    branches.push_back(std::move(branch));
  }
  return branches.empty() ? json::value(false) : Keyword("anyOf", std::move(branches));
}

json::object Without(std::string_view key) { return Keyword("properties", Keyword(key, false)); }

// Adds a schema for each way in which a value can break one keyword of the node.
void AddBreaches(Document& document, const Node& node, std::string_view keyword,
                 json::array& ways) {
  const json::value& value = *node.Find(keyword);
  const auto opposite = [&](const json::value& schema) { return Opposite(document, node, schema); };
  const Reversal* reversal = std::ranges::find(kReversals, keyword, &Reversal::keyword);
  if (reversal != std::end(kReversals)) {
    const json::value bound =
        reversal->shift == 0 ? value : json::value(*node.Count(keyword) + reversal->shift);
    if (reversal->shift == 0 || bound != -1) {
      ways.push_back(Typed(reversal->type, Keyword(reversal->opposite, bound)));
    }
  } else if (keyword == "type" && (node.AllowedTypes() & kNumber) != kInteger) {
    ways.push_back(Keyword("type", NamesOf(~node.AllowedTypes())));
  } else if (keyword == "enum" || keyword == "const") {
    const json::array values = keyword == "enum" ? node.Array(keyword) : json::array(1, value);
    ways.push_back(Keyword(kNotEnum, values));
  } else if (keyword == "pattern") {
    ways.push_back(Typed("string", Keyword(kNotPattern, value)));
  } else if (keyword == "required") {
    for (const std::string& key : node.Texts(keyword))
      ways.push_back(Typed("object", Without(key)));
  } else if (keyword == "properties") {
    for (const auto& [key, schema] : node.Object(keyword)) {
      json::object way = Typed("object", Keyword(keyword, Keyword(key, opposite(schema))));
      way["required"] = json::array(1, json::string(key));
      ways.push_back(std::move(way));
    }
  } else if (keyword == "not") {
    ways.push_back(value);
  } else if (keyword == "$ref") {
    ways.push_back(opposite(document.Referent(node)));
  } else if (keyword == "allOf" || keyword == "anyOf") {
    json::array parts;
    for (const json::value& part : node.Array(keyword)) parts.push_back(opposite(part));
    ways.push_back(keyword == "allOf" ? Cases(parts) : Keyword("allOf", parts));
  } else {
    throw Unenforceable(fmt::format("{} has no opposite", keyword == "type" ? "integer" : keyword));
  }
}

json::value OppositeOfKeyword(Document& document, const Node& node, std::string_view keyword) {
  try {
    return Opposite(document, node, *node.Find(keyword));
  } catch (const Unenforceable& problem) {
    node.Refuse(fmt::format("{} cannot be enforced, since {}: list what is allowed in an anyOf",
                            keyword, problem.what()));
  }
}

}  // namespace

json::value Opposite(Document& document, const Node& parent, const json::value& schema) {
  const Node node = document.Keywords(schema, parent.path, parent.depth + 1);
  json::array ways;
  for (const auto& keyword : node.keywords) AddBreaches(document, node, keyword.key(), ways);
  return Cases(ways);
}

json::array TakeConditions(Document& document, Node& node) {
  json::array conditions;
  if (node.Has("not")) conditions.push_back(OppositeOfKeyword(document, node, "not"));
  if (node.Has("if") && (node.Has("then") || node.Has("else"))) {
    const json::value unmet = OppositeOfKeyword(document, node, "if");
    conditions.push_back(Cases({Both(*node.Find("if"), OrTrue(node.Find("then"))),
                                Both(unmet, OrTrue(node.Find("else")))}));
  }
  for (const std::string_view keyword : {"dependencies", "dependentRequired", "dependentSchemas"}) {
    for (const auto& [key, need] : node.Object(keyword)) {
      // Either the key is absent, or what it needs holds anyway.
      conditions.push_back(
          Cases({Without(key), need.is_array() ? Keyword("required", need) : need}));
    }
    node.keywords.erase(keyword);
  }
  for (const std::string_view keyword : {"not", "if", "then", "else"}) node.keywords.erase(keyword);
  return conditions;
}

}  // namespace outrider::schema
