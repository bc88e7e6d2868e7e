#include "server/text/grammar/grammar_compiler.h"

#include <xgrammar/compiler.h>

#include <algorithm>
#include <thread>

#include "server/text/grammar/grammar_builder.h"
#include "server/text/grammar/xgrammar_constraint.h"

namespace outrider {
namespace {

// XGrammar's own cache shares the masks of common rules, such as a string's, between grammars.
constexpr int64_t kRuleCacheBytes = 256 << 20;

}  // namespace

GrammarCompiler::GrammarCompiler(Tokenizer tokenizer, int vocabulary,
                                 std::vector<TokenId> end_tokens)
    : tokenizer_(std::move(tokenizer)),
      vocabulary_(vocabulary),
      end_tokens_(std::move(end_tokens)) {}

// A token with no bytes is never allowed.
void GrammarCompiler::ReadVocabulary() {
  std::vector<std::string> tokens(vocabulary_);
  for (TokenId token = 0; token < vocabulary_; ++token) {
    const std::string_view bytes = tokenizer_.TokenBytes(token);
    if (!tokenizer_.IsSpecial(token) || std::ranges::count(kMarkers, bytes) > 0)
      tokens[token] = bytes;
  }
  const int threads = std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / 4, 1, 8);
  compiler_ = std::make_shared<xgrammar::GrammarCompiler>(
      xgrammar::TokenizerInfo(tokens, xgrammar::VocabType::RAW, vocabulary_, end_tokens_), threads,
      /*cache_enabled=*/true, kRuleCacheBytes);
}

CompiledGrammar GrammarCompiler::Compile(const GrammarSpec& spec) {
  const std::string field = spec.HasContent() ? spec.content_field : "tools";
  if (end_tokens_.empty()) throw GrammarError(field, "this model has no token that ends an answer");
  try {
    const xgrammar::Grammar grammar = BuildGrammar(spec);
    std::call_once(prepared_, &GrammarCompiler::ReadVocabulary, this);
    const xgrammar::CompiledGrammar compiled = compiler_->CompileGrammar(grammar);
    return {MakeConstraint(compiled, tokenizer_), compiled.MemorySizeBytes()};
  } catch (const GrammarError&) {
    throw;
  } catch (const std::exception& error) {
    throw GrammarError(field, error.what());
  }
}

}  // namespace outrider
