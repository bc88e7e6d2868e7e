#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "core/engine/constraint.h"
#include "server/text/grammar/grammar_spec.h"
#include "server/text/tokenizer/tokenizer.h"

namespace outrider {

namespace grammar {
class TokenTries;
}

struct CompiledGrammar {
  std::shared_ptr<const Constraint> constraint;
  // Of host memory.
  size_t bytes = 0;
};

// Turns grammars into constraints on one model's tokens. Thread-safe. A constraint outlives it.
class GrammarCompiler {
 public:
  // An answer ends with one of `end_tokens`. `vocabulary` is the width of the model's logits.
  GrammarCompiler(Tokenizer tokenizer, int vocabulary, std::vector<TokenId> end_tokens);

  // The largest grammars take seconds. Throws GrammarError, also if it gives up.
  CompiledGrammar Compile(const GrammarSpec& spec, const GiveUp& give_up = [] { return false; });

 private:
  const Tokenizer tokenizer_;
  const int vocabulary_;
  const std::vector<TokenId> end_tokens_;
  // Made at first use, so that a server with no grammars does not pay for it.
  std::once_flag prepared_;
  std::shared_ptr<const grammar::TokenTries> tokens_;
};

}  // namespace outrider
