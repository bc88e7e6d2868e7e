#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/text/chat_template/lexer.h"

namespace outrider::jinja {

// A cursor over a template's tokens. Its failures are Errors that name the template and the line.
class TokenStream {
 public:
  // Counts a level of the parser's recursion for as long as it lives.
  class Level {
   public:
    explicit Level(TokenStream& tokens) : tokens_(tokens) { tokens.CheckDepth(++tokens.depth_); }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --tokens_.depth_; }

   private:
    TokenStream& tokens_;
  };

  TokenStream(std::string_view source, std::string_view name)
      : name_(name), tokens_(Tokenize(source, name)) {}

  const Token& Peek(size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }

  const Token& Take() {
    const Token& token = Peek();
    ++next_;
    return token;
  }

  // Whether the token is this name or symbol.
  bool Sees(std::string_view word, size_t ahead = 0) const {
    const Token& token = Peek(ahead);
    return (token.kind == Token::Kind::kName || token.kind == Token::Kind::kSymbol) &&
           token.text == word;
  }

  bool SeesAny(std::initializer_list<std::string_view> words, size_t ahead = 0) const {
    for (const std::string_view word : words) {
      if (Sees(word, ahead)) return true;
    }
    return false;
  }

  bool Accept(std::string_view word) {
    if (!Sees(word)) return false;
    Take();
    return true;
  }

  void Expect(std::string_view word) {
    if (!Accept(word)) RejectNext(fmt::format("'{}'", word));
  }

  const std::string& ExpectName() {
    if (Peek().kind != Token::Kind::kName) RejectNext("a name");
    return Take().text;
  }

  void CheckDepth(int depth) const {
    if (depth > kMaxSyntaxDepth) Reject(fmt::format("nested more than {} deep", kMaxSyntaxDepth));
  }

  [[noreturn]] void Reject(std::string_view cause) const { FailSyntax(name_, Peek().line, cause); }

  [[noreturn]] void RejectNext(std::string_view expected) const {
    Reject(fmt::format("expected {}, got '{}'", expected, Peek().text));
  }

 private:
  std::string_view name_;
  std::vector<Token> tokens_;
  size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace outrider::jinja
