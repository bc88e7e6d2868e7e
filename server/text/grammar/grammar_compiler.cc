#include "server/text/grammar/grammar_compiler.h"

#include "server/text/grammar/character_set.h"
#include "server/text/grammar/checkpoint.h"
#include "server/text/grammar/grammar_builder.h"
#include "server/text/grammar/matcher.h"
#include "server/text/grammar/network_builder.h"
#include "server/text/grammar/recognizer.h"

namespace outrider {

GrammarCompiler::GrammarCompiler(Tokenizer tokenizer, int vocabulary,
                                 std::vector<TokenId> end_tokens)
    : tokenizer_(std::move(tokenizer)),
      vocabulary_(vocabulary),
      end_tokens_(std::move(end_tokens)) {}

CompiledGrammar GrammarCompiler::Compile(const GrammarSpec& spec, const GiveUp& give_up) {
  if (end_tokens_.empty()) {
    throw GrammarError(spec.MainField(), "this model has no token that ends an answer");
  }
  try {
    // Before anything else, so that no grammar waits for a thread of lower priority to do it.
    std::call_once(prepared_, [this] {
      schema::PrepareUnicode();
      tokens_ = std::make_shared<grammar::TokenTries>(tokenizer_, vocabulary_, end_tokens_);
    });
    const CheckpointScope scope(give_up);
    grammar::Network network = grammar::BuildNetwork(BuildGrammar(spec));
    // One that no answer could even begin is refused here.
    grammar::Recognizer(network).Start();
    const size_t bytes = network.Bytes();
    return {grammar::MakeConstraint(std::move(network), tokens_), bytes};
  } catch (const GrammarError&) {
    throw;
  } catch (const std::exception& error) {
    throw GrammarError(spec.MainField(), error.what());
  }
}

}  // namespace outrider
