#include "server/text/grammar/ebnf/normal_form.h"

#include <algorithm>
#include <iterator>

#include "server/text/grammar/checkpoint.h"

namespace outrider::ebnf {
namespace {

enum class Sought { kAnyText, kEmptyText };

std::vector<bool> RulesThatMatch(Sought sought, const Productions& grammar) {
  struct Alternative {
    int rule;
    // Its symbols that are not yet known to match.
    int missing = 0;
  };
  std::vector<Alternative> alternatives;
  std::vector<std::vector<size_t>> waiting(grammar.Size());
  std::vector<int> found;
  for (int rule = 0; rule < grammar.Size(); ++rule) {
    for (const Sequence& sequence : grammar.rules[rule]) {
      Checkpoint(2 + sequence.size());
      Alternative& alternative = alternatives.emplace_back(Alternative{rule});
      for (const Symbol& symbol : sequence) {
        if (symbol.IsOptional() || (symbol.is_terminal && sought == Sought::kAnyText)) continue;
        ++alternative.missing;
        if (!symbol.is_terminal) waiting[symbol.index].push_back(alternatives.size() - 1);
      }
      if (alternative.missing == 0) found.push_back(rule);
    }
  }
  std::vector<bool> matches(grammar.Size());
  while (!found.empty()) {
    const int rule = found.back();
    found.pop_back();
    if (matches[rule]) continue;
    matches[rule] = true;
    Checkpoint(1 + waiting[rule].size());
    for (const size_t index : waiting[rule]) {
      if (--alternatives[index].missing == 0) found.push_back(alternatives[index].rule);
    }
  }
  return matches;
}

}  // namespace

void RequireSomeText(const Productions& grammar) {
  const std::vector<bool> matches = RulesThatMatch(Sought::kAnyText, grammar);
  if (matches[grammar.start.index]) return;
  const auto is_cause = [&](const Symbol& symbol) {
    return !symbol.is_terminal && !symbol.IsOptional() && !matches[symbol.index];
  };
  // Causes lead to a cycle, or to a terminal that matches nothing.
  std::vector<bool> seen(grammar.Size());
  int blamed = grammar.start.index;
  int rule = blamed;
  while (!seen[rule] && !grammar.rules[rule].empty()) {
    seen[rule] = true;
    if (grammar.labels.contains(rule)) blamed = rule;
    rule = std::ranges::find_if(grammar.rules[rule].front(), is_cause)->index;
  }
  throw Error(grammar.labels.at(blamed) +
              (seen[rule] ? " never ends: give it an alternative that does not lead back to it"
                          : " has a class or a pattern that no text matches"));
}

void RemoveDeadEnds(Productions& grammar) {
  const std::vector<bool> matches = RulesThatMatch(Sought::kAnyText, grammar);
  const auto is_dead = [&](const Symbol& symbol) {
    return !symbol.is_terminal && !matches[symbol.index];
  };
  for (Choice& alternatives : grammar.rules) {
    for (Sequence& sequence : alternatives) {
      Checkpoint(2 + sequence.size());
      std::erase_if(sequence, [&](const Symbol& one) { return one.IsOptional() && is_dead(one); });
    }
    std::erase_if(alternatives,
                  [&](const Sequence& sequence) { return std::ranges::any_of(sequence, is_dead); });
  }
}

void RemoveEmptyTexts(Productions& grammar) {
  const std::vector<bool> matches = RulesThatMatch(Sought::kEmptyText, grammar);
  const auto relax = [&](Symbol& symbol) {
    if (!symbol.is_terminal && matches[symbol.index]) symbol.least = 0;
  };
  relax(grammar.start);
  for (size_t rule = 0; rule < matches.size(); ++rule) {
    for (Sequence& sequence : std::exchange(grammar.rules[rule], {})) {
      std::ranges::for_each(sequence, relax);
      Choice ways = WithoutEmptyText(sequence, grammar);
      std::ranges::move(ways, std::back_inserter(grammar.rules[rule]));
    }
  }
}

// Each optional symbol at the front either comes first or is left out. What follows it is a rule of
// its own, which both ways share.
Choice WithoutEmptyText(const Sequence& sequence, Productions& grammar) {
  Checkpoint(4 + sequence.size());
  auto symbol = std::ranges::find_if_not(sequence, &Symbol::IsOptional);
  const int least_of_rest = symbol == sequence.end() ? 0 : 1;
  Choice ways;
  if (symbol != sequence.end()) ways.emplace_back(symbol, sequence.end());
  while (symbol != sequence.begin()) {
    Checkpoint(8);
    --symbol;
    const Symbol first = symbol->Times(1, symbol->most);
    if (ways.empty()) {
      ways = {{first}};
    } else {
      const Symbol rest = grammar.Add(std::move(ways));
      ways = {{first, rest.Times(least_of_rest, 1)}, {rest}};
    }
  }
  return ways;
}

}  // namespace outrider::ebnf
