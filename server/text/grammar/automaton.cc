#include "server/text/grammar/automaton.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "server/text/grammar/checkpoint.h"
#include "server/text/tokenizer/utf8.h"

namespace outrider::schema {
namespace {

using Edges = std::vector<Automaton::Edge>;

// Making an automaton deterministic is given up at these, beyond what its own size accounts for.
constexpr size_t kSpareSubsets = 2048;
constexpr size_t kSpareSubsetSteps = 1 << 20;
// What it is worth in states to be deterministic, which makes masks quicker.
constexpr int kSpareStates = 64;

template <typename T>
void SortUnique(std::vector<T>& items) {
  std::ranges::sort(items);
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

// With each target renamed, or left out for -1.
Edges Renamed(Edges edges, const std::vector<int>& names) {
  for (Automaton::Edge& edge : edges) edge.target = names[edge.target];
  std::ranges::sort(edges);
  Edges joined;
  for (const Automaton::Edge& edge : edges) {
    if (edge.target < 0) continue;
    const bool continues = !joined.empty() && joined.back().target == edge.target &&
                           edge.first <= joined.back().last + 1;
    if (!continues) joined.push_back(edge);
    joined.back().last = std::max(joined.back().last, edge.last);
  }
  return joined;
}

std::vector<std::vector<int>> Predecessors(const Automaton& automaton) {
  std::vector<std::vector<int>> sources(automaton.Size());
  for (int state = 0; state < automaton.Size(); ++state) {
    for (const Automaton::Edge& edge : automaton.states[state].edges) {
      std::vector<int>& known = sources[edge.target];
      if (known.empty() || known.back() != state) known.push_back(state);
    }
  }
  return sources;
}

// One state for each block that the start leads to. Those of block -1 are left out.
Automaton Quotient(const Automaton& automaton, const std::vector<int>& blocks) {
  Automaton result;
  if (automaton.IsEmpty() || blocks[0] < 0) return result;
  std::vector<int> members = {0};
  std::unordered_map<int, int> indices = {{blocks[0], 0}};
  std::vector<int> names(automaton.Size(), -1);
  for (size_t next = 0; next < members.size(); ++next) {
    const Automaton::State& state = automaton.states[members[next]];
    for (const Automaton::Edge& edge : state.edges) {
      if (blocks[edge.target] < 0) continue;
      const auto [entry, is_new] = indices.try_emplace(blocks[edge.target], members.size());
      if (is_new) members.push_back(edge.target);
      names[edge.target] = entry->second;
    }
    result.states.push_back({Renamed(state.edges, names), state.accepts});
  }
  return result;
}

Automaton WithoutDeadEnds(const Automaton& automaton) {
  const std::vector<std::vector<int>> sources = Predecessors(automaton);
  std::vector<int> live(automaton.Size(), -1);
  std::vector<int> pending;
  for (int state = 0; state < automaton.Size(); ++state) {
    if (automaton.states[state].accepts) pending.push_back(state);
  }
  while (!pending.empty()) {
    const int state = pending.back();
    pending.pop_back();
    if (std::exchange(live[state], state) >= 0) continue;
    pending.insert(pending.end(), sources[state].begin(), sources[state].end());
  }
  return Quotient(automaton, live);
}

// Joins states that behave alike. Blocks of states are split until their members' edges agree, and
// a state is looked at again only when one of its targets has moved.
Automaton WithEqualStatesJoined(const Automaton& automaton, Effort& effort) {
  const std::vector<std::vector<int>> sources = Predecessors(automaton);
  std::vector<int> blocks;
  std::vector<size_t> sizes(2);
  for (const Automaton::State& state : automaton.states) {
    ++sizes[blocks.emplace_back(state.accepts)];
  }
  std::vector<int> stale(automaton.Size());
  std::iota(stale.begin(), stale.end(), 0);
  while (!stale.empty()) {
    std::map<int, std::map<Edges, std::vector<int>>> splits;
    for (const int state : std::exchange(stale, {})) {
      const Edges& edges = automaton.states[state].edges;
      effort.Spend(1 + edges.size());
      splits[blocks[state]][Renamed(edges, blocks)].push_back(state);
      --sizes[blocks[state]];
    }
    for (auto& [block, groups] : splits) {
      if (sizes[block] == 0) {
        const auto largest = std::ranges::max_element(
            groups, {}, [](const auto& group) { return group.second.size(); });
        sizes[block] = largest->second.size();
        groups.erase(largest);
      }
      for (const auto& [edges, members] : groups) {
        for (const int state : members) {
          blocks[state] = static_cast<int>(sizes.size());
          stale.insert(stale.end(), sources[state].begin(), sources[state].end());
        }
        sizes.push_back(members.size());
      }
    }
    SortUnique(stale);
  }
  return Quotient(automaton, blocks);
}

// Nothing if it grows too large.
std::optional<Automaton> Deterministic(const Automaton& automaton, Effort& effort,
                                       const Prune& prune) {
  size_t most_steps = kSpareSubsetSteps;
  for (const Automaton::State& state : automaton.states) most_steps += 16 * state.edges.size();
  Automaton result;
  std::map<std::vector<int>, int> indices = {{{0}, 0}};
  std::vector<const std::vector<int>*> subsets = {&indices.begin()->first};
  for (size_t next = 0, steps = 0; next < subsets.size(); ++next) {
    if (subsets.size() > kSpareSubsets + automaton.Size()) return std::nullopt;
    Automaton::State& state = result.states.emplace_back();
    Edges edges;
    std::vector<char32_t> cuts;
    for (const int member : *subsets[next]) {
      state.accepts |= automaton.states[member].accepts;
      for (const Automaton::Edge& edge : automaton.states[member].edges) {
        edges.push_back(edge);
        cuts.insert(cuts.end(), {edge.first, edge.last + 1});
      }
    }
    SortUnique(cuts);
    std::vector<std::vector<int>> targets(cuts.size());
    for (const Automaton::Edge& edge : edges) {
      const size_t first = std::ranges::lower_bound(cuts, edge.first) - cuts.begin();
      size_t cut = first;
      while (cuts[cut] <= edge.last) targets[cut++].push_back(edge.target);
      effort.Spend(cut - first);
      steps += cut - first;
      if (steps > most_steps) return std::nullopt;
    }
    for (size_t cut = 0; cut < cuts.size(); ++cut) {
      if (targets[cut].empty()) continue;
      SortUnique(targets[cut]);
      if (prune) prune(targets[cut]);
      const auto [entry, is_new] = indices.try_emplace(std::move(targets[cut]), subsets.size());
      if (is_new) subsets.push_back(&entry->first);
      state.edges.push_back({entry->second, cuts[cut], cuts[cut + 1] - 1});
    }
  }
  return result;
}

}  // namespace

void Effort::Spend(size_t steps) {
  Checkpoint(steps);
  steps_ -= static_cast<int64_t>(steps);
  if (steps_ < 0) throw Unenforceable("it takes too much work: use smaller counts");
}

int Automaton::AddState(bool accepts) {
  if (Size() == kMaxStates) {
    throw Unenforceable(fmt::format("it takes over {} states: use smaller counts", kMaxStates));
  }
  states.push_back({.accepts = accepts});
  return Size() - 1;
}

void Automaton::Connect(int from, const CharacterSet& characters, int to) {
  for (const auto [first, last] : characters.Ranges()) {
    states[from].edges.push_back({to, first, last});
  }
}

bool Automaton::Accepts(std::string_view text, Effort& effort) const {
  std::vector<int> current(IsEmpty() ? 0 : 1, 0);
  while (!text.empty()) {
    const auto [code, size] = utf8::First(text);
    text.remove_prefix(size);
    for (const int state : std::exchange(current, {})) {
      effort.Spend(1 + states[state].edges.size() / 16);
      for (const Edge& edge : states[state].edges) {
        if (edge.first <= code && code <= edge.last) current.push_back(edge.target);
      }
    }
    SortUnique(current);
  }
  return std::ranges::any_of(current, [&](int state) { return states[state].accepts; });
}

std::vector<int> Automaton::LeastDepths() const {
  std::vector<int> depths(Size(), -1);
  std::vector<int> order = {depths[0] = 0};
  for (size_t next = 0; next < order.size(); ++next) {
    for (const Edge& edge : states[order[next]].edges) {
      if (depths[edge.target] >= 0) continue;
      depths[edge.target] = depths[order[next]] + 1;
      order.push_back(edge.target);
    }
  }
  return depths;
}

std::optional<std::vector<int>> Automaton::MostDepths() const {
  std::vector<int> waiting(Size());
  for (const State& state : states) {
    for (const Edge& edge : state.edges) ++waiting[edge.target];
  }
  std::vector<int> depths(Size());
  std::vector<int> order(waiting[0] == 0 ? 1 : 0, 0);
  for (size_t next = 0; next < order.size(); ++next) {
    for (const Edge& edge : states[order[next]].edges) {
      depths[edge.target] = std::max(depths[edge.target], depths[order[next]] + 1);
      if (--waiting[edge.target] == 0) order.push_back(edge.target);
    }
  }
  if (order.size() < states.size()) return std::nullopt;
  return depths;
}

Automaton Simplified(Automaton automaton, Effort& effort, const Prune& prune) {
  // Pruning knows the states by their present numbers.
  std::optional<Automaton> other = prune ? Deterministic(automaton, effort, prune) : std::nullopt;
  automaton = WithEqualStatesJoined(WithoutDeadEnds(automaton), effort);
  if (automaton.IsEmpty()) return automaton;
  other = other ? WithoutDeadEnds(*other) : Deterministic(automaton, effort, {});
  if (!other) return automaton;
  other = WithEqualStatesJoined(*other, effort);
  if (other->Size() > 2 * automaton.Size() + kSpareStates) return automaton;
  return std::move(*other);
}

Automaton Intersection(const Automaton& left, const Automaton& right, Effort& effort) {
  Automaton result;
  if (left.IsEmpty() || right.IsEmpty()) return result;
  std::map<std::pair<int, int>, int> indices;
  std::vector<std::pair<int, int>> pairs;
  const auto index = [&](int one, int other) {
    const auto [entry, is_new] = indices.try_emplace({one, other}, result.Size());
    if (is_new) {
      result.AddState(left.states[one].accepts && right.states[other].accepts);
      pairs.emplace_back(one, other);
    }
    return entry->second;
  };
  for (int state = index(0, 0); state < result.Size(); ++state) {
    const Edges& others = right.states[pairs[state].second].edges;
    for (const Automaton::Edge& one : left.states[pairs[state].first].edges) {
      effort.Spend(1 + others.size() / 16);
      for (const Automaton::Edge& other : others) {
        const char32_t first = std::max(one.first, other.first);
        const char32_t last = std::min(one.last, other.last);
        if (first > last) continue;
        effort.Spend(4);
        const int target = index(one.target, other.target);
        result.states[state].edges.push_back({target, first, last});
      }
    }
  }
  return Simplified(std::move(result), effort);
}

Automaton Difference(const Automaton& left, const Automaton& right, Effort& effort) {
  if (right.IsEmpty()) return left;
  std::optional<Automaton> rest = Deterministic(right, effort, {});
  if (!rest) throw Unenforceable("what it must not match is too intricate: use smaller counts");
  const int astray = rest->Size();
  rest->states.emplace_back();
  for (int state = 0; state <= astray; ++state) {
    std::vector<CharacterSet::Range> known;
    for (const Automaton::Edge& edge : rest->states[state].edges) {
      known.push_back({edge.first, edge.last});
    }
    rest->Connect(state, ~CharacterSet(std::move(known)), astray);
    rest->states[state].accepts = !rest->states[state].accepts;
  }
  return Intersection(left, *rest, effort);
}

Automaton OfLengths(const CharacterSet& characters, int64_t least, std::optional<int64_t> most) {
  Automaton result;
  for (int length = 0; length <= most.value_or(least); ++length) {
    result.AddState(length >= least);
    if (length > 0) result.Connect(length - 1, characters, length);
  }
  if (!most) result.Connect(result.Size() - 1, characters, result.Size() - 1);
  return result;
}

Automaton OfTexts(const std::vector<std::string>& texts, Effort& effort) {
  Automaton result;
  result.AddState(false);
  for (std::string_view text : texts) {
    int state = 0;
    while (!text.empty()) {
      const auto [code, size] = utf8::First(text);
      text.remove_prefix(size);
      const int next = result.AddState(false);
      result.states[std::exchange(state, next)].edges.push_back({next, code, code});
    }
    result.states[state].accepts = true;
  }
  return Simplified(std::move(result), effort);
}

}  // namespace outrider::schema
