#include "server/text/grammar/xgrammar_constraint.h"

#include <spdlog/spdlog.h>
#include <xgrammar/matcher.h>

#include <algorithm>

#include "server/text/tokenizer/utf8.h"

namespace outrider {
namespace {

// The tokens of `text` in the middle of an answer, or none if they cannot be told.
std::vector<TokenId> Spell(const Tokenizer& tokenizer, const std::string& text) {
  // Some tokenizers put a space before a text, which a first line takes in its place.
  for (const char* lead : {"", "\n"}) {
    std::vector<TokenId> tokens = tokenizer.Encode(lead + text, /*add_special_tokens=*/false);
    auto first = tokens.end();
    std::string spelled;
    while (first != tokens.begin() && spelled.size() < text.size()) {
      spelled.insert(0, tokenizer.TokenBytes(*--first));
    }
    if (spelled == text) return {first, tokens.end()};
  }
  return {};
}

class Matcher final : public ConstraintMatcher {
 public:
  Matcher(const xgrammar::CompiledGrammar& grammar, Tokenizer tokenizer)
      : matcher_(grammar), tokenizer_(std::move(tokenizer)) {}

  bool Accept(TokenId token) override {
    bool accepted = false;
    Try([&] { accepted = !matcher_.IsTerminated() && matcher_.AcceptToken(token); });
    return accepted;
  }

  void Undo() override {
    Try([&] { matcher_.Rollback(1); });
  }

  bool FillMask(std::span<uint32_t> mask, const GiveUp& /*give_up*/) override {
    auto words = static_cast<int64_t>(mask.size());
    DLTensor tensor = {mask.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &words};
    const bool ended = matcher_.IsTerminated();
    if (!ended) Try([&] { matcher_.FillNextTokenBitmask(&tensor); });
    if (ended || !fault_.empty()) std::ranges::fill(mask, 0);
    return true;
  }

  std::vector<TokenId> Forced(const GiveUp& /*give_up*/) override {
    std::string text;
    if (!matcher_.IsTerminated()) Try([&] { text = matcher_.FindJumpForwardString(); });
    text.resize(utf8::ValidLength(text));
    // A space belongs to the token after it, which is not known yet.
    if (text.ends_with(' ')) text.pop_back();
    try {
      return text.empty() ? std::vector<TokenId>() : Spell(tokenizer_, text);
    } catch (const std::exception& error) {
      spdlog::debug("Forced text is not drafted: {}", error.what());
      return {};
    }
  }

  std::string Fault() const override { return fault_; }

 private:
  template <typename Call>
  void Try(const Call& call) {
    try {
      if (fault_.empty()) call();
    } catch (const std::exception& error) {
      fault_ = std::string("its grammar has failed: ") + error.what();
    }
  }

  xgrammar::GrammarMatcher matcher_;
  Tokenizer tokenizer_;
  std::string fault_;
};

class CompiledConstraint final : public Constraint {
 public:
  CompiledConstraint(xgrammar::CompiledGrammar grammar, Tokenizer tokenizer)
      : grammar_(std::move(grammar)), tokenizer_(std::move(tokenizer)) {}

  std::unique_ptr<ConstraintMatcher> Start() const override {
    return std::make_unique<Matcher>(grammar_, tokenizer_);
  }

 private:
  xgrammar::CompiledGrammar grammar_;
  Tokenizer tokenizer_;
};

}  // namespace

std::shared_ptr<const Constraint> MakeConstraint(xgrammar::CompiledGrammar grammar,
                                                 Tokenizer tokenizer) {
  return std::make_shared<CompiledConstraint>(std::move(grammar), std::move(tokenizer));
}

}  // namespace outrider
