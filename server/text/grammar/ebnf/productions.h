// A client's context-free grammar, whichever notation it came in. Groups are rules of their own, so
// no pass over it needs to recurse.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "server/text/grammar/network.h"
#include "server/text/grammar/rules.h"

namespace outrider::ebnf {

using grammar::kUnlimited;

// A terminal or a rule, with how often it comes in a row. `most` is never 0.
struct Symbol {
  Symbol Times(int new_least, int new_most) const {
    return {is_terminal, index, new_least, new_most};
  }
  bool IsOptional() const { return least == 0; }

  bool is_terminal = false;
  int index = 0;
  int least = 1;
  int most = 1;
};

using Sequence = std::vector<Symbol>;
// With no alternative, it matches no text.
using Choice = std::vector<Sequence>;

// It matches some text, and not the empty one.
struct Terminal {
  // In XGrammar's EBNF.
  std::string spelling;
  bool is_class = false;
};

struct Productions {
  Symbol Add(Choice alternatives) {
    rules.push_back(std::move(alternatives));
    return {.index = Size() - 1};
  }
  int Size() const { return static_cast<int>(rules.size()); }

  Symbol start;
  // Adding one leaves references to the others valid.
  std::deque<Choice> rules;
  std::vector<Terminal> terminals;
  // What the spellings of regular expressions refer to.
  schema::Rules automata;
  // For each rule that the client has named, how a message about it begins.
  std::map<int, std::string> labels;
};

}  // namespace outrider::ebnf
