#include "server/text/chat_template/parser.h"

#include <utility>

#include "server/text/chat_template/builtins.h"
#include "server/text/chat_template/expression_parser.h"

namespace outrider::jinja {
namespace {

using Kind = Statement::Kind;

class Parser {
 public:
  Parser(std::string_view source, std::string_view name) : name_(name), tokens_(source, name) {}

  Block Run() {
    Block block;
    while (tokens_.Peek().kind != Token::Kind::kEnd) block.push_back(ParseStatement());
    return block;
  }

 private:
  Statement ParseStatement() {
    const TokenStream::Level level(tokens_);
    Statement statement{.kind = Kind::kPrint, .line = tokens_.Peek().line};
    if (tokens_.Peek().kind == Token::Kind::kText) {
      statement.expressions.push_back(expressions_.Literal(tokens_.Peek().text));
      tokens_.Take();
    } else if (tokens_.Accept("{{")) {
      statement.expressions.push_back(expressions_.ParseTuple());
      tokens_.Expect("}}");
    } else {
      tokens_.Expect("{%");
      ParseTag(statement);
      tokens_.Expect("%}");
    }
    return statement;
  }

  void ParseTag(Statement& statement) {
    const std::string& tag = tokens_.ExpectName();
    if (tag == "if") return ParseIf(statement);
    if (tag == "for") return ParseFor(statement);
    if (tag == "set") return ParseSet(statement);
    if (tag == "with") return ParseWith(statement);
    if (tag == "macro") return ParseMacro(statement);
    if (tag == "filter") {
      return ParseCapture(statement, expressions_.ParseFilter(CapturedText()), "endfilter");
    }
    if (tag == "generation") return ParseCapture(statement, CapturedText(), "endgeneration");
    if (tag == "break" || tag == "continue") {
      if (!in_loop_) tokens_.Reject(fmt::format("'{}' is outside any loop", tag));
      statement.kind = tag == "break" ? Kind::kBreak : Kind::kContinue;
      return;
    }
    const bool is_stray = tag.starts_with("end") || tag == "else" || tag == "elif";
    tokens_.Reject(fmt::format("{} tag '{}'", is_stray ? "unexpected" : "unknown", tag));
  }

  // Closes the current tag, and reads a block and the word of the tag that ends it, which it
  // returns.
  std::string_view ParseBlock(Statement& owner, std::initializer_list<std::string_view> ends) {
    tokens_.Accept(":");
    tokens_.Expect("%}");
    Block block;
    while (!tokens_.Sees("{%") || !tokens_.SeesAny(ends, 1)) {
      if (tokens_.Peek().kind == Token::Kind::kEnd) {
        FailSyntax(name_, owner.line, fmt::format("this block has no '{}'", *ends.begin()));
      }
      block.push_back(ParseStatement());
    }
    owner.blocks.push_back(std::move(block));
    tokens_.Take();
    return tokens_.Take().text;
  }

  void ParseIf(Statement& statement) {
    statement.kind = Kind::kIf;
    std::string_view end;
    do {
      statement.expressions.push_back(expressions_.ParseTuple(/*conditional=*/false));
      end = ParseBlock(statement, {"endif", "elif", "else"});
    } while (end == "elif");
    if (end == "else") ParseBlock(statement, {"endif"});
  }

  void ParseFor(Statement& statement) {
    statement.kind = Kind::kFor;
    statement.targets.push_back(expressions_.ParseTarget());
    tokens_.Expect("in");
    statement.expressions.push_back(expressions_.ParseTuple(/*conditional=*/false));
    if (tokens_.Accept("if")) statement.expressions.push_back(expressions_.Parse());
    const bool was_in_loop = std::exchange(in_loop_, true);
    const std::string_view end = ParseBlock(statement, {"endfor", "else"});
    in_loop_ = was_in_loop;
    if (end == "else") ParseBlock(statement, {"endfor"});
  }

  void ParseSet(Statement& statement) {
    statement.targets.push_back(expressions_.ParseTarget());
    if (!tokens_.Accept("=")) return ParseCapture(statement, CapturedText(), "endset");
    statement.kind = Kind::kSet;
    statement.expressions.push_back(expressions_.ParseTuple());
  }

  Expression CapturedText() const { return expressions_.Variable(kCapturedText); }

  void ParseCapture(Statement& statement, Expression result, std::string_view end) {
    statement.kind = Kind::kCapture;
    while (tokens_.Accept("|")) result = expressions_.ParseFilter(std::move(result));
    statement.expressions.push_back(std::move(result));
    ParseBlock(statement, {end});
  }

  void ParseWith(Statement& statement) {
    statement.kind = Kind::kWith;
    while (!tokens_.Sees("%}")) {
      if (!statement.targets.empty()) tokens_.Expect(",");
      statement.targets.push_back(expressions_.ParseTarget());
      tokens_.Expect("=");
      statement.expressions.push_back(expressions_.Parse());
    }
    ParseBlock(statement, {"endwith"});
  }

  void ParseMacro(Statement& statement) {
    statement.kind = Kind::kMacro;
    statement.name = tokens_.ExpectName();
    tokens_.Expect("(");
    expressions_.ParseItems(")", [&] {
      statement.targets.push_back(expressions_.Variable(tokens_.ExpectName()));
      if (tokens_.Accept("=")) {
        statement.expressions.push_back(expressions_.Parse());
      } else if (!statement.expressions.empty()) {
        tokens_.Reject("a parameter with no default follows one that has a default");
      }
    });
    const bool was_in_loop = std::exchange(in_loop_, false);
    ParseBlock(statement, {"endmacro"});
    in_loop_ = was_in_loop;
  }

  std::string_view name_;
  TokenStream tokens_;
  ExpressionParser expressions_{tokens_};
  bool in_loop_ = false;
};

void CheckBuiltins(const Expression& node, std::string_view name) {
  if (node.kind == Expression::Kind::kConditional) return;
  if (node.kind == Expression::Kind::kFilter && FindFilter(node.name) == nullptr) {
    FailSyntax(name, node.line, fmt::format("unknown filter '{}'", node.name));
  }
  if (node.kind == Expression::Kind::kTest && FindTest(node.name) == nullptr) {
    FailSyntax(name, node.line, fmt::format("unknown test '{}'", node.name));
  }
  for (const Expression& operand : node.operands) CheckBuiltins(operand, name);
}

void CheckBuiltins(const Block& block, std::string_view name) {
  for (const Statement& statement : block) {
    if (statement.kind == Kind::kIf) continue;
    for (const Expression& node : statement.expressions) CheckBuiltins(node, name);
    for (const Block& inner : statement.blocks) CheckBuiltins(inner, name);
  }
}

}  // namespace

Block Parse(std::string_view source, std::string_view name) {
  if (source.size() > kMaxValueBytes) FailSyntax(name, 1, "too large to be a template");
  Block block = Parser(source, name).Run();
  CheckBuiltins(block, name);
  return block;
}

}  // namespace outrider::jinja
