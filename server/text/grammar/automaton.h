// Finite automata, in which patterns, formats, lengths and the bounds of numbers are combined.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/grammar/character_set.h"
#include "server/text/grammar/grammar_spec.h"

namespace outrider::schema {

// Says why no grammar can be made, but not yet where in a schema.
class Unenforceable : public Error {
 public:
  using Error::Error;
};

// What is left of the work that one request's automata may take. Whatever takes one throws
// Unenforceable when it runs out, or when an automaton grows too large. Spending is a checkpoint.
class Effort {
 public:
  void Spend(size_t steps);

 private:
  int64_t steps_ = kMaxAutomatonSteps;
};

// Over characters, and not always deterministic. It starts in state 0.
struct Automaton {
  struct Edge {
    auto operator<=>(const Edge&) const = default;

    int target;
    char32_t first;
    char32_t last;
  };
  struct State {
    std::vector<Edge> edges;
    bool accepts = false;
  };

  // Returns its index.
  int AddState(bool accepts);
  void Connect(int from, const CharacterSet& characters, int to);
  int Size() const { return static_cast<int>(states.size()); }
  bool Accepts(std::string_view text, Effort& effort) const;

  // These three are for one that is simplified.
  bool IsEmpty() const { return states.empty(); }
  // For each state, the fewest characters that lead to it.
  std::vector<int> LeastDepths() const;
  // The most. Nothing if it has a cycle.
  std::optional<std::vector<int>> MostDepths() const;

  std::vector<State> states;
};

// Takes states out of a sorted set, where those that stay accept all that they do.
using Prune = std::function<void(std::vector<int>&)>;

// Every state of the result is on the way to an accepting one, and its edges are in order. It is
// the least deterministic automaton, unless that would be much larger.
Automaton Simplified(Automaton automaton, Effort& effort, const Prune& prune = {});

// These results are simplified too.
Automaton Intersection(const Automaton& left, const Automaton& right, Effort& effort);
Automaton Difference(const Automaton& left, const Automaton& right, Effort& effort);
Automaton OfLengths(const CharacterSet& characters, int64_t least, std::optional<int64_t> most);
Automaton OfTexts(const std::vector<std::string>& texts, Effort& effort);

}  // namespace outrider::schema
