// The left-corner transform, for just the rules that can begin with each other. A text of such a
// rule is read from the inside out: first an alternative that begins outside of the cycle, and then
// whatever extends that to a rule that begins with it, again and again.
#include "server/text/grammar/ebnf/left_recursion.h"

#include <algorithm>

#include "server/text/grammar/checkpoint.h"
#include "server/text/grammar/ebnf/normal_form.h"

namespace outrider::ebnf {
namespace {

// A cycle is written out once for each of its rules that is used from elsewhere.
constexpr size_t kMaxAddedAlternatives = 1 << 17;

using Graph = std::vector<std::vector<int>>;

// Appends the nodes that `first` leads to and that are not yet seen, each after its successors.
void Explore(const Graph& graph, int first, std::vector<bool>& seen, std::vector<int>& order) {
  std::vector<std::pair<int, size_t>> path;
  const auto enter = [&](int node) {
    if (!seen[node]) path.emplace_back(node, 0);
    seen[node] = true;
  };
  for (enter(first); !path.empty();) {
    Checkpoint(1);
    auto& [node, next] = path.back();
    if (next < graph[node].size()) {
      enter(graph[node][next++]);
    } else {
      order.push_back(node);
      path.pop_back();
    }
  }
}

// The largest sets of rules that can all begin with each other, by Kosaraju's method.
std::vector<std::vector<int>> FindCycles(const Productions& grammar) {
  Graph firsts(grammar.Size());
  Graph parents(grammar.Size());
  for (int rule = 0; rule < grammar.Size(); ++rule) {
    for (const Sequence& sequence : grammar.rules[rule]) {
      Checkpoint(4);
      if (sequence.front().is_terminal) continue;
      firsts[rule].push_back(sequence.front().index);
      parents[sequence.front().index].push_back(rule);
    }
  }
  std::vector<bool> seen(grammar.Size());
  std::vector<int> order;
  for (int rule = 0; rule < grammar.Size(); ++rule) Explore(firsts, rule, seen, order);
  seen.assign(seen.size(), false);
  std::vector<std::vector<int>> cycles;
  for (; !order.empty(); order.pop_back()) {
    const int rule = order.back();
    if (seen[rule]) continue;
    std::vector<int> members;
    Explore(parents, rule, seen, members);
    if (members.size() > 1 || std::ranges::count(firsts[rule], rule) > 0) {
      cycles.push_back(std::move(members));
    }
  }
  return cycles;
}

// What remains of an alternative after one round of its first symbol.
Sequence AfterFirst(Sequence sequence) {
  Symbol& first = sequence.front();
  --first.least;
  if (first.most != kUnlimited) --first.most;
  if (first.most == 0) sequence.erase(sequence.begin());
  return sequence;
}

// Within it, a member is known by its index in `rules`.
struct Cycle {
  struct Extension {
    Symbol rest;
    int parent;
  };

  std::vector<int> rules;
  // For each member: the alternatives that begin outside of the cycle, as one rule;
  std::vector<Symbol> beginnings;
  // the members that any text of it is a text of as well;
  Graph equal_parents;
  // and those that it becomes with more text.
  std::vector<std::vector<Extension>> extensions;
};

class LeftCornerTransform {
 public:
  explicit LeftCornerTransform(Productions& grammar) : grammar_(grammar) {
    for (std::vector<int>& rules : FindCycles(grammar)) TakeApart(std::move(rules));
  }

  // Most members are used only as the beginning of another, and need no rules any more.
  void RewriteUsed() {
    std::vector<bool> seen;
    for (std::vector<int> pending = {grammar_.start.index}; !pending.empty();) {
      const int rule = pending.back();
      pending.pop_back();
      seen.resize(grammar_.Size());
      if (seen[rule]) continue;
      seen[rule] = true;
      if (const auto place = places_.find(rule); place != places_.end()) {
        Rewrite(cycles_[place->second.cycle], place->second.member);
      }
      for (const Sequence& sequence : grammar_.rules[rule]) {
        Checkpoint(2 + sequence.size());
        for (const Symbol& symbol : sequence) {
          if (!symbol.is_terminal) pending.push_back(symbol.index);
        }
      }
    }
  }

 private:
  struct Place {
    size_t cycle;
    int member;
  };

  void TakeApart(std::vector<int> rules) {
    const size_t number = cycles_.size();
    const auto size = static_cast<int>(rules.size());
    Cycle& cycle = cycles_.emplace_back(Cycle{std::move(rules)});
    cycle.equal_parents.resize(size);
    cycle.extensions.resize(size);
    for (int member = 0; member < size; ++member) {
      Checkpoint(4);
      places_[cycle.rules[member]] = {number, member};
    }
    for (int member = 0; member < size; ++member) {
      Choice beginnings;
      for (Sequence& sequence : std::exchange(grammar_.rules[cycle.rules[member]], {})) {
        Checkpoint(8);
        const Symbol first = sequence.front();
        const auto place = first.is_terminal ? places_.end() : places_.find(first.index);
        if (place == places_.end() || place->second.cycle != number) {
          beginnings.push_back(std::move(sequence));
          continue;
        }
        const int child = place->second.member;
        const Sequence rest = AfterFirst(std::move(sequence));
        if (std::ranges::all_of(rest, &Symbol::IsOptional)) {
          cycle.equal_parents[child].push_back(member);
        }
        if (rest.empty()) continue;
        cycle.extensions[child].push_back({grammar_.Add(WithoutEmptyText(rest, grammar_)), member});
      }
      cycle.beginnings.push_back(grammar_.Add(std::move(beginnings)));
    }
  }

  void Rewrite(const Cycle& cycle, int goal) {
    const auto size = static_cast<int>(cycle.rules.size());
    // For each member, what makes the goal of it and begins with one of its own extensions.
    std::vector<Symbol> extended(size);
    for (Symbol& symbol : extended) symbol = grammar_.Add({});
    // And all that makes the goal of it.
    std::vector<Symbol> endings;
    std::vector<bool> seen(size);
    for (int member = 0; member < size; ++member) {
      std::vector<int> equals;
      Explore(cycle.equal_parents, member, seen, equals);
      Spend(cycle, 1 + equals.size() + cycle.extensions[member].size());
      const int least = seen[goal] ? 0 : 1;
      Choice ways;
      for (const int equal : equals) {
        seen[equal] = false;
        ways.push_back({extended[equal]});
      }
      endings.push_back(grammar_.Add(std::move(ways)).Times(least, 1));
    }
    for (int member = 0; member < size; ++member) {
      Checkpoint(4 + 4 * cycle.extensions[member].size());
      grammar_.rules[cycle.rules[goal]].push_back({cycle.beginnings[member], endings[member]});
      for (const auto& [rest, parent] : cycle.extensions[member]) {
        grammar_.rules[extended[member].index].push_back({rest, endings[parent]});
      }
    }
  }

  void Spend(const Cycle& cycle, size_t alternatives) {
    Checkpoint(4 * alternatives);
    added_ += alternatives;
    if (added_ <= kMaxAddedAlternatives) return;
    // Only a name can lead back.
    const auto is_named = [&](int rule) { return grammar_.labels.contains(rule); };
    throw Error(grammar_.labels.at(*std::ranges::find_if(cycle.rules, is_named)) +
                " is in a left recursion that is too large: write it with repeats");
  }

  Productions& grammar_;
  std::vector<Cycle> cycles_;
  // Of the rules that are in one.
  std::map<int, Place> places_;
  size_t added_ = 0;
};

}  // namespace

void RemoveLeftRecursion(Productions& grammar) { LeftCornerTransform(grammar).RewriteUsed(); }

}  // namespace outrider::ebnf
