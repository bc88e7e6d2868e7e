// Regular expressions as automata.
#pragma once

#include <string_view>

#include "server/text/grammar/automaton.h"
#include "server/text/grammar/pattern_parser.h"

namespace outrider::schema {

enum class Match {
  kWhole,
  // As JSON Schema has it.
  kAnywhere,
  // One with no anchor is nearly always meant for the whole text, unless it is a single character.
  kAsMeant,
};

// The texts that a client's pattern matches. Throws Unenforceable, also if it is too long.
Automaton PatternAutomaton(std::string_view pattern, Match match, Dialects dialects,
                           Effort& effort);

// The same, for an expression of any size.
Automaton ExpressionAutomaton(const Expression& expression, Dialects dialects, Effort& effort);

}  // namespace outrider::schema
