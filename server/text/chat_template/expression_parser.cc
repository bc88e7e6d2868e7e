#include "server/text/chat_template/expression_parser.h"

#include <algorithm>

namespace outrider::jinja {
namespace {

// From the loosest to the tightest. Every binary operator, ** too, groups from the left.
enum Precedence { kNoOperator, kOr, kAnd, kNot, kCompare, kSum, kJoin, kProduct, kPower };

Precedence NextOperator(const TokenStream& tokens) {
  if (tokens.Sees("or")) return kOr;
  if (tokens.Sees("and")) return kAnd;
  if (tokens.SeesAny({"==", "!=", "<", "<=", ">", ">=", "in"})) return kCompare;
  if (tokens.Sees("not") && tokens.Sees("in", 1)) return kCompare;
  if (tokens.SeesAny({"+", "-"})) return kSum;
  if (tokens.Sees("~")) return kJoin;
  if (tokens.SeesAny({"*", "/", "//", "%"})) return kProduct;
  return tokens.Sees("**") ? kPower : kNoOperator;
}

}  // namespace

Expression ExpressionParser::Node(Kind kind, std::string name) const {
  return {.kind = kind, .line = tokens_.Peek().line, .name = std::move(name)};
}

Expression ExpressionParser::Literal(Value value) const {
  Expression node = Node(Kind::kLiteral);
  node.literal = std::move(value);
  return node;
}

Expression ExpressionParser::Variable(std::string name) const {
  return Node(Kind::kVariable, std::move(name));
}

Expression ExpressionParser::Wrap(Kind kind, Expression operand, std::string name) const {
  Expression node = Node(kind, std::move(name));
  Add(node, std::move(operand));
  return node;
}

void ExpressionParser::Add(Expression& node, Expression operand) const {
  node.height = std::max(node.height, operand.height + 1);
  tokens_.CheckDepth(node.height);
  node.operands.push_back(std::move(operand));
}

Expression ExpressionParser::Parse() {
  const TokenStream::Level level(tokens_);
  Expression node = ParseBinary(kOr);
  while (tokens_.Accept("if")) {
    node = Wrap(Kind::kConditional, std::move(node));
    Add(node, ParseBinary(kOr));
    Add(node,
        tokens_.Accept("else") ? Parse() : Literal(Value::Undefined("an 'if' has no 'else'")));
  }
  return node;
}

Expression ExpressionParser::ParseTuple(bool conditional) {
  return ParseCommaSeparated([&] { return conditional ? Parse() : ParseBinary(kOr); });
}

Expression ExpressionParser::ParseTarget() {
  const TokenStream::Level level(tokens_);
  return ParseCommaSeparated([&] {
    if (tokens_.Accept("(")) {
      Expression inner = ParseTarget();
      tokens_.Expect(")");
      return inner;
    }
    Expression variable = Variable(tokens_.ExpectName());
    if (!tokens_.Accept(".")) return variable;
    return Wrap(Kind::kAttribute, std::move(variable), tokens_.ExpectName());
  });
}

Expression ExpressionParser::ParseCommaSeparated(const std::function<Expression()>& parse_item) {
  Expression first = parse_item();
  if (!tokens_.Sees(",")) return first;
  Expression tuple = Wrap(Kind::kTuple, std::move(first));
  while (tokens_.Accept(",") && !tokens_.SeesAny({")", "}}", "%}"})) Add(tuple, parse_item());
  return tuple;
}

void ExpressionParser::ParseItems(std::string_view closer,
                                  const std::function<void()>& parse_item) {
  while (!tokens_.Sees(closer)) {
    parse_item();
    if (!tokens_.Accept(",")) break;
  }
  tokens_.Expect(closer);
}

Expression ExpressionParser::ParseBinary(int min_precedence) {
  const TokenStream::Level level(tokens_);
  Expression node = min_precedence <= kNot && tokens_.Accept("not")
                        ? Wrap(Kind::kNot, ParseBinary(kNot))
                        : ParseFiltersAndTests(ParseUnary());
  while (true) {
    const Precedence precedence = NextOperator(tokens_);
    if (precedence < min_precedence) return node;
    if (precedence == kCompare) {
      node = ParseComparison(std::move(node));
      continue;
    }
    const Kind logic = precedence == kOr ? Kind::kOr : Kind::kAnd;
    node =
        Wrap(precedence < kNot ? logic : Kind::kArithmetic, std::move(node), tokens_.Take().text);
    Add(node, ParseBinary(precedence + 1));
  }
}

Expression ExpressionParser::ParseComparison(Expression first) {
  Expression node = Wrap(Kind::kComparison, std::move(first));
  while (NextOperator(tokens_) == kCompare) {
    const std::string prefix = tokens_.Accept("not") ? "not " : "";
    node.labels.push_back(prefix + tokens_.Take().text);
    Add(node, ParseBinary(kSum));
  }
  return node;
}

Expression ExpressionParser::ParseUnary() {
  if (!tokens_.SeesAny({"+", "-"})) return ParsePostfix(ParsePrimary());
  const TokenStream::Level level(tokens_);
  const std::string& sign = tokens_.Take().text;
  return Wrap(Kind::kSign, ParseUnary(), sign);
}

Expression ExpressionParser::ParseFiltersAndTests(Expression subject) {
  while (tokens_.SeesAny({"|", "is"})) {
    const bool is_filter = tokens_.Take().text == "|";
    subject = is_filter ? ParseFilter(std::move(subject)) : ParseTest(std::move(subject));
  }
  return subject;
}

Expression ExpressionParser::ParseFilter(Expression subject) {
  Expression filter = Wrap(Kind::kFilter, std::move(subject), tokens_.ExpectName());
  if (tokens_.Accept("(")) ParseArguments(filter);
  return filter;
}

Expression ExpressionParser::ParseTest(Expression subject) {
  const bool negated = tokens_.Accept("not");
  Expression test = Wrap(Kind::kTest, std::move(subject), tokens_.ExpectName());
  const bool is_operand =
      tokens_.Peek().kind != Token::Kind::kSymbol || tokens_.SeesAny({"[", "{"});
  if (tokens_.Accept("(")) {
    ParseArguments(test);
  } else if (is_operand && !tokens_.SeesAny({"and", "or", "if", "else"})) {
    test.labels.emplace_back();
    Add(test, ParsePostfix(ParsePrimary()));
  }
  if (negated) return Wrap(Kind::kNot, std::move(test));
  return test;
}

Expression ExpressionParser::ParsePostfix(Expression subject) {
  while (true) {
    if (tokens_.Accept("[")) {
      subject = ParseSubscript(std::move(subject));
    } else if (tokens_.Accept("(")) {
      subject = Wrap(Kind::kCall, std::move(subject));
      ParseArguments(subject);
    } else if (!tokens_.Accept(".")) {
      return subject;
    } else if (tokens_.Peek().literal.IsIntegral()) {
      subject = Wrap(Kind::kItem, std::move(subject));
      Add(subject, ParseLiteral());
    } else {
      subject = Wrap(Kind::kAttribute, std::move(subject), tokens_.ExpectName());
    }
  }
}

Expression ExpressionParser::ParseSubscript(Expression subject) {
  Expression node = Wrap(Kind::kItem, std::move(subject));
  Add(node, tokens_.Sees(":") ? Literal({}) : Parse());
  if (tokens_.Sees(":")) {
    node.kind = Kind::kSlice;
    for (int part = 0; part < 2; ++part) {
      Add(node, tokens_.Accept(":") && !tokens_.SeesAny({":", "]"}) ? Parse() : Literal({}));
    }
  }
  tokens_.Expect("]");
  return node;
}

void ExpressionParser::ParseArguments(Expression& call) {
  ParseItems(")", [&] {
    std::string label;
    if (tokens_.Sees("**")) {
      label = tokens_.Take().text;
    } else if (tokens_.Sees("=", 1)) {
      label = tokens_.ExpectName();
      tokens_.Take();
    } else if (!call.labels.empty() && !call.labels.back().empty()) {
      tokens_.Reject("an unnamed argument follows a named one");
    }
    call.labels.push_back(std::move(label));
    Add(call, Parse());
  });
}

Expression ExpressionParser::ParsePrimary() {
  if (tokens_.Peek().kind == Token::Kind::kName) return ParseName();
  if (tokens_.Peek().kind == Token::Kind::kLiteral) return ParseLiteral();
  return ParseBrackets();
}

Expression ExpressionParser::ParseName() {
  const std::string& name = tokens_.Take().text;
  if (name == "true" || name == "True") return Literal(true);
  if (name == "false" || name == "False") return Literal(false);
  return name == "none" || name == "None" ? Literal({}) : Variable(name);
}

Expression ExpressionParser::ParseLiteral() {
  if (!tokens_.Peek().literal.IsString()) return Literal(tokens_.Take().literal);
  std::string text;
  while (tokens_.Peek().literal.IsString()) text += tokens_.Take().literal.AsString();
  return Literal(std::move(text));
}

Expression ExpressionParser::ParseBrackets() {
  Expression node = Node(Kind::kTuple);
  if (tokens_.Accept("(")) {
    if (!tokens_.Sees(")")) node = ParseTuple();
    tokens_.Expect(")");
  } else if (tokens_.Accept("[")) {
    node.kind = Kind::kList;
    ParseItems("]", [&] { Add(node, Parse()); });
  } else if (tokens_.Accept("{")) {
    node.kind = Kind::kDict;
    ParseItems("}", [&] {
      Add(node, Parse());
      tokens_.Expect(":");
      Add(node, Parse());
    });
  } else {
    tokens_.RejectNext("an expression");
  }
  return node;
}

}  // namespace outrider::jinja
