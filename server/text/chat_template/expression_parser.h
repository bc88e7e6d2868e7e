#pragma once

#include <functional>

#include "server/text/chat_template/syntax.h"
#include "server/text/chat_template/token_stream.h"

namespace outrider::jinja {

// Reads expressions from `tokens`, which must outlive it, with Jinja's precedence.
class ExpressionParser {
 public:
  explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

  Expression Parse();

  // Also reads "a, b" as a tuple. Without `conditional`, an `if` ends the expression.
  Expression ParseTuple(bool conditional = true);

  // What `set`, `for` and `with` assign to.
  Expression ParseTarget();

  // Reads a filter's name and arguments, which follow the bar.
  Expression ParseFilter(Expression subject);

  // Reads items, and the commas between them, up to and including `closer`.
  void ParseItems(std::string_view closer, const std::function<void()>& parse_item);

  Expression Literal(Value value) const;
  Expression Variable(std::string name) const;

 private:
  using Kind = Expression::Kind;

  Expression Node(Kind kind, std::string name = {}) const;
  Expression Wrap(Kind kind, Expression operand, std::string name = {}) const;
  void Add(Expression& node, Expression operand) const;

  Expression ParseCommaSeparated(const std::function<Expression()>& parse_item);
  Expression ParseBinary(int min_precedence);
  Expression ParseComparison(Expression first);
  Expression ParseUnary();
  Expression ParseFiltersAndTests(Expression subject);
  Expression ParseTest(Expression subject);
  Expression ParsePostfix(Expression subject);
  Expression ParseSubscript(Expression subject);
  Expression ParsePrimary();
  Expression ParseName();
  Expression ParseLiteral();
  Expression ParseBrackets();
  void ParseArguments(Expression& call);

  TokenStream& tokens_;
};

}  // namespace outrider::jinja
