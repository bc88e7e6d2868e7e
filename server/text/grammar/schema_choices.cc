#include "server/text/grammar/schema_choices.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "server/text/grammar/automaton.h"
#include "server/text/grammar/schema_conditions.h"

namespace outrider::schema {
namespace {

Types PossibleTypes(const Node& node) {
  if (!node.Has("enum")) return node.AllowedTypes();
  Types types = 0;
  for (const json::value& value : node.Array("enum")) types |= TypeOf(value);
  return types & node.AllowedTypes();
}

bool ShareNoValue(const Node& first, const Node& second, Budget& budget) {
  if ((PossibleTypes(first) & PossibleTypes(second)) == 0) return true;
  const json::array& values = first.Array("enum");
  budget.SpendWork(first, values.size() * second.Array("enum").size());
  return first.Has("enum") && second.Has("enum") &&
         std::ranges::find_first_of(values, second.Array("enum"), Equal) == values.end();
}

// One of the ways in which a branch can be written, with the properties that it always has.
struct Outline {
  Outline(Document& document, Node leaf, size_t index)
      : node(std::move(leaf)), branch(index), required(node.Texts("required")) {
    for (const std::string& name : node.AlwaysWritten()) {
      const json::value* schema = node.Object("properties").if_contains(name);
      written[name] = document.Resolve(document.Child(
          node, schema != nullptr ? *schema : json::value(true), "properties/" + name));
    }
  }

  // Whether nothing that is written for this one can match the other.
  bool Excludes(const Outline& other, Budget& budget) const {
    budget.SpendWork(node, 1 + written.size() + other.required.size());
    if (ShareNoValue(node, other.node, budget)) return true;
    if ((PossibleTypes(node) & PossibleTypes(other.node)) != kObject) return false;
    for (const auto& [name, schema] : written) {
      const auto theirs = other.written.find(name);
      if (theirs != other.written.end() && ShareNoValue(schema, theirs->second, budget))
        return true;
    }
    const json::object& listed = node.Object("properties");
    const bool closed = !node.Has("enum") && !node.WritesOtherKeys();
    return closed && std::ranges::any_of(other.required, [&](const std::string& name) {
             return !listed.contains(name) && !written.contains(name);
           });
  }

  Node node;
  size_t branch;
  std::vector<std::string> required;
  std::map<std::string, Node> written;
};

void AddOutlines(Document& document, const Node& branch, size_t index, std::vector<Outline>& out) {
  Node node = document.Resolve(branch);
  if (!node.Has("anyOf") && !node.Has("oneOf")) {
    out.emplace_back(document, std::move(node), index);
    return;
  }
  for (const Node& inner : Branches(document, node)) AddOutlines(document, inner, index, out);
}

// Pairs of a branch and another that what is written for it may match too.
std::set<std::pair<size_t, size_t>> Overlaps(Document& document,
                                             const std::vector<Node>& branches) {
  std::vector<Outline> outlines;
  for (size_t i = 0; i < branches.size(); ++i) AddOutlines(document, branches[i], i, outlines);
  std::set<std::pair<size_t, size_t>> overlaps;
  for (const Outline& one : outlines) {
    for (const Outline& other : outlines) {
      if (one.branch == other.branch || one.Excludes(other, document.GetBudget())) continue;
      overlaps.emplace(one.branch, other.branch);
    }
  }
  return overlaps;
}

// What keeps a branch from one rival changes what is written for it, so it is kept from them all.
void KeepApart(Document& document, const Node& node, std::vector<Node>& branches) {
  const json::array& schemas = node.Array("oneOf");
  std::set<size_t> narrowed;
  for (const auto& [one, rival] : Overlaps(document, branches)) {
    if (!narrowed.insert(one).second) continue;
    Node& branch = branches[one] = document.Resolve(branches[one]);
    for (size_t other = 0; other < schemas.size(); ++other) {
      if (other == one) continue;
      try {
        const json::value opposite = Opposite(document, node, schemas[other]);
        document.Merge(branch, document.Read(opposite, branch.path, branch.depth));
      } catch (const Unenforceable& problem) {
        node.Refuse(fmt::format(
            "oneOf cannot be enforced, since its branches {} and {} may overlap and {}: "
            "use anyOf, or give each a required const property",
            one, rival, problem.what()));
      }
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
    Node branch =
        schema.is_object() && schema.get_object().contains(kDerived)
            ? document.Read(schema, node.path, node.depth + 1)
            : document.Child(node, schema, fmt::format("{}/{}", keyword, branches.size()));
    if (!rest.keywords.empty()) {
      const Node own = document.Resolve(std::move(branch));
      branch = {rest.keywords, own.path, own.depth};
      document.Merge(branch, own);
    }
    branches.push_back(std::move(branch));
  }
  if (keyword == "oneOf") KeepApart(document, node, branches);
  return branches;
}

}  // namespace outrider::schema
