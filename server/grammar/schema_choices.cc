#include "server/grammar/schema_choices.h"

#include <fmt/core.h>

#include <algorithm>

#include "server/grammar/schema_scalars.h"

namespace outrider::schema {
namespace {

Types PossibleTypes(const Node& node) {
  if (!node.Has("enum")) return node.AllowedTypes();
  Types types = 0;
  for (const json::value& value : node.Array("enum")) types |= TypeOf(value);
  return types & node.AllowedTypes();
}

bool ShareNoValue(const Node& first, const Node& second) {
  if ((PossibleTypes(first) & PossibleTypes(second)) == 0) return true;
  const json::array& values = first.Array("enum");
  return first.Has("enum") && second.Has("enum") &&
         std::ranges::find_first_of(values, second.Array("enum"), Equal) == values.end();
}

// A branch, with the schemas of the properties that it requires.
struct Outline {
  Outline(Document& document, const Node& branch) : node(document.Resolve(branch)) {
    for (const std::string& name : node.Required()) {
      const json::value* schema = node.Object("properties").if_contains(name);
      required.emplace_back(
          name, document.Resolve(document.Child(
                    node, schema != nullptr ? *schema : json::value(true), "properties/" + name)));
    }
  }

  // Whether nothing that is written for this branch can match the other.
  bool Excludes(const Outline& other) const {
    if (ShareNoValue(node, other.node)) return true;
    if ((PossibleTypes(node) & PossibleTypes(other.node)) != kObject) return false;
    const json::value* others = node.Find("additionalProperties");
    const bool closed = !node.Object("properties").empty() &&
                        (others == nullptr || *others == false) && !node.Has("anyOf") &&
                        !node.Has("oneOf");
    return std::ranges::any_of(other.required, [&](const auto& property) {
      const auto own = std::ranges::find(required, property.first, &Property::first);
      if (own != required.end()) return ShareNoValue(own->second, property.second);
      return closed && !node.Object("properties").contains(property.first);
    });
  }

  using Property = std::pair<std::string, Node>;
  Node node;
  std::vector<Property> required;
};

void RequireExclusive(Document& document, const Node& node, const std::vector<Node>& branches) {
  std::vector<Outline> outlines;
  outlines.reserve(branches.size());
  for (const Node& branch : branches) outlines.emplace_back(document, branch);
  for (size_t i = 0; i < outlines.size(); ++i) {
    for (size_t j = 0; j < outlines.size(); ++j) {
      if (i == j || outlines[i].Excludes(outlines[j])) continue;
      node.Refuse(
          fmt::format("oneOf is not supported where its branches may overlap, as {} and {} "
                      "may: use anyOf, or give each a required const property",
                      i, j));
    }
  }
}

}  // namespace

std::vector<Node> Branches(Document& document, const Node& node) {
  const std::string_view keyword = node.Has("anyOf") ? "anyOf" : "oneOf";
  if (node.Array(keyword).empty()) node.Refuse(fmt::format("{} must not be empty", keyword));
  Node rest = node;
  rest.keywords.erase(keyword);
  std::vector<Node> branches;
  for (const json::value& schema : node.Array(keyword)) {
    Node branch = document.Child(node, schema, fmt::format("{}/{}", keyword, branches.size()));
    if (!rest.keywords.empty()) {
      const Node own = document.Resolve(std::move(branch));
      branch = {rest.keywords, own.path, own.depth};
      document.Merge(branch, own);
    }
    branches.push_back(std::move(branch));
  }
  if (keyword == "oneOf") RequireExclusive(document, node, branches);
  return branches;
}

}  // namespace outrider::schema
