// The syntax of regular expressions: what JavaScript, Python and Rust have, short of lookaround and
// backreferences.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "server/text/grammar/automaton.h"

namespace outrider::schema {

// Those languages disagree at the margins, such as on whether \w holds é. A text may have to match
// in all of them, or in any.
enum class Dialects { kAll, kAny };

struct Expression {
  enum class Kind { kCharacter, kSequence, kChoice, kRepeat, kBegin, kEnd, kWordBoundary };

  bool Holds(Kind sought) const;

  Kind kind = Kind::kSequence;
  CharacterSet characters;
  // A repeat has one.
  std::vector<Expression> parts;
  int least = 0;
  std::optional<int> most;
};

// `pattern` must be valid UTF-8. Throws Unenforceable.
Expression ParsePattern(std::string_view pattern, Dialects dialects);

// Those of \w in every dialect.
const CharacterSet& WordCharacters();

}  // namespace outrider::schema
