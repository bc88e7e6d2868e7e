#include "core/engine/failure.h"

#include <fmt/core.h>

#include "core/engine/constraint.h"

namespace outrider {

Failure NotFinite(int length, DType activation_type) {
  const char* advice = activation_type == DType::kFloat16
                           ? "it overflows float16, so serve it with --dtype bfloat16"
                           : "its weights may be damaged";
  return {Failure::Cause::kNotFinite,
          fmt::format("the model's logits at position {} are not finite: {}", length, advice)};
}

Failure GrammarFailure(int length, const ConstraintMatcher& matcher, bool dead_end) {
  std::string cause = matcher.Fault();
  if (cause.empty()) {
    cause = dead_end ? "its grammar allows no token there"
                     : "the verifier chose a token that its grammar forbids";
  }
  return {Failure::Cause::kGrammar,
          fmt::format("the structured output cannot go on at position {}: {}", length, cause)};
}

}  // namespace outrider
