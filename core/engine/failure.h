#pragma once

#include <string>

#include "outrider/types.h"

namespace outrider {

class ConstraintMatcher;

// Why one request gets no more tokens, while the engine goes on.
struct Failure {
  enum class Cause { kNotFinite, kGrammar };

  Cause cause = Cause::kNotFinite;
  // For its client. What follows a colon in a grammar's may quote the text.
  std::string message;
};

// `length` counts the tokens before the one that failed, the prompt's too.
Failure NotFinite(int length, DType activation_type);
// `dead_end` means that the matcher allowed no token, and else it refused the one that was chosen.
Failure GrammarFailure(int length, const ConstraintMatcher& matcher, bool dead_end);

}  // namespace outrider
