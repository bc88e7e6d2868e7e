#pragma once

#include "server/text/grammar/ebnf/productions.h"

namespace outrider::ebnf {

// Keeps the language, and leaves no rule that the start leads to able to begin with itself. The
// grammar must have been through RemoveEmptyTexts. Throws Error if it would grow too large, and
// passes checkpoints.
void RemoveLeftRecursion(Productions& grammar);

}  // namespace outrider::ebnf
