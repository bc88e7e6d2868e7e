#pragma once

#include <string>
#include <string_view>

namespace outrider::ebnf {

// Takes a client's grammar, in GBNF or Lark's notation and in valid UTF-8. Returns XGrammar's EBNF
// for the same texts, with the rule `root`, and with no left recursion, empty loop or dead end.
// Throws Error, which has the line if there is one to blame, and passes checkpoints.
std::string Rewrite(std::string_view text);

}  // namespace outrider::ebnf
