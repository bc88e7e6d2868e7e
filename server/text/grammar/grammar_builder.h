#pragma once

#include <xgrammar/grammar.h>

#include "server/text/grammar/grammar_spec.h"

namespace outrider {

// JSON is on one line, with a space after each comma and colon, so an answer cannot run on in
// whitespace. Throws GrammarError. Safe on any thread.
xgrammar::Grammar BuildGrammar(const GrammarSpec& spec);

}  // namespace outrider
