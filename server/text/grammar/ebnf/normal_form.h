// Changes to a grammar that keep its language. Each takes time in proportion to the grammar, and
// passes checkpoints.
#pragma once

#include "server/text/grammar/ebnf/productions.h"

namespace outrider::ebnf {

// Throws Error, with the rule to blame, if the grammar matches no text.
void RequireSomeText(const Productions& grammar);

// Takes out each use of a rule that matches no text, but for the start's. Whatever text a rule has
// begun can then be finished.
void RemoveDeadEnds(Productions& grammar);

// Afterwards no rule matches the empty text, and no alternative begins with an optional symbol. So
// every round of a repeat reads something, and only a first symbol can make a left recursion.
void RemoveEmptyTexts(Productions& grammar);

// Alternatives of that form, for all that `sequence` matches but the empty text. None of its rules
// may match that.
Choice WithoutEmptyText(const Sequence& sequence, Productions& grammar);

}  // namespace outrider::ebnf
