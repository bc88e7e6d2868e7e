#include "server/text/chat_template/evaluator.h"

#include <deque>
#include <memory>

#include "server/text/chat_template/access.h"
#include "server/text/chat_template/builtins.h"
#include "server/text/chat_template/operators.h"
#include "server/text/chat_template/printing.h"

namespace outrider::jinja {
namespace {

// Each pass of a loop, each call of a macro and each block but an `if` has a scope of its own.
struct Scope;
using ScopePtr = std::shared_ptr<Scope>;
struct Scope {
  ScopePtr outer;
  Namespace variables;
};

ScopePtr Inside(ScopePtr outer) { return std::make_shared<Scope>(Scope{std::move(outer)}); }

Value Lookup(const std::string& name, const Scope* scope) {
  for (; scope != nullptr; scope = scope->outer.get()) {
    const auto found = scope->variables.find(name);
    if (found != scope->variables.end()) return found->second;
  }
  if (Function function = FindFunction(name)) return Value(std::move(function));
  return Value::Undefined(fmt::format("'{}' is undefined", name));
}

enum class Flow { kNext, kBreak, kContinue };

// Serves one rendering. A fault abandons it, so its counters need no unwinding.
class Evaluator {
 public:
  explicit Evaluator(Budget budget) : budget_(budget) {}

  std::string Render(const Block& program, Namespace variables) try {
    variables.emplace("namespace",
                      Function([this](const Call& call) { return NewNamespace(call); }));
    std::string out;
    Run(program, std::make_shared<Scope>(Scope{nullptr, std::move(variables)}), out);
    return out;
  } catch (const Fault& fault) {
    throw Error(fmt::format("the chat template failed at line {}: {}", line_, fault.what()));
  }

 private:
  void Descend() {
    if (++depth_ > kMaxEvaluationDepth) Fail("macros recurse too deeply");
  }

  Flow Run(const Block& block, const ScopePtr& scope, std::string& out) {
    Descend();
    budget_.CheckTime();
    Flow flow = Flow::kNext;
    for (size_t i = 0; i < block.size() && flow == Flow::kNext; ++i) {
      flow = Run(block[i], scope, out);
    }
    --depth_;
    return flow;
  }

  Flow Run(const Statement& statement, const ScopePtr& scope, std::string& out) {
    switch (statement.kind) {
      case Statement::Kind::kPrint:
        Print(Evaluate(statement.expressions[0], scope), out);
        break;
      case Statement::Kind::kSet:
        Assign(statement.targets[0], Evaluate(statement.expressions[0], scope), scope);
        break;
      case Statement::Kind::kMacro:
        DefineMacro(statement, scope);
        break;
      case Statement::Kind::kIf:
        return RunIf(statement, scope, out);
      case Statement::Kind::kFor:
        return RunFor(statement, scope, out);
      case Statement::Kind::kCapture:
        return RunCapture(statement, scope, out);
      case Statement::Kind::kWith:
        return RunWith(statement, scope, out);
      case Statement::Kind::kBreak:
        return Flow::kBreak;
      case Statement::Kind::kContinue:
        return Flow::kContinue;
    }
    return Flow::kNext;
  }

  void Print(const Value& value, std::string& out) {
    const std::string text = Str(value);
    budget_.Spend(text.size());
    Append(out, text);
  }

  void Assign(const Expression& target, const Value& value, const ScopePtr& scope) {
    if (target.kind == Expression::Kind::kVariable) {
      scope->variables[target.name] = value;
    } else if (target.kind == Expression::Kind::kAttribute) {
      Evaluate(target.operands[0], scope).AsNamespace()[target.name] = value;
    } else {
      const Value list = ToList(value);
      const std::vector<Value>& items = list.AsList().Items();
      if (items.size() != target.operands.size()) {
        Fail("cannot unpack {} values into {} names", items.size(), target.operands.size());
      }
      for (size_t i = 0; i < items.size(); ++i) Assign(target.operands[i], items[i], scope);
    }
  }

  Flow RunIf(const Statement& statement, const ScopePtr& scope, std::string& out) {
    for (size_t i = 0; i < statement.blocks.size(); ++i) {
      const bool is_else = i == statement.expressions.size();
      if (is_else || Evaluate(statement.expressions[i], scope).IsTruthy()) {
        return Run(statement.blocks[i], scope, out);
      }
    }
    return Flow::kNext;
  }

  Value LoopItems(const Statement& statement, const ScopePtr& scope) {
    Value all = ToList(Evaluate(statement.expressions[0], scope));
    budget_.Spend(all.OwnedBytes());
    if (statement.expressions.size() == 1) return all;
    const ScopePtr inner = Inside(scope);
    List kept;
    for (const Value& item : all.AsList().Items()) {
      budget_.CheckTime();
      Assign(statement.targets[0], item, inner);
      if (Evaluate(statement.expressions[1], inner).IsTruthy()) kept.Add(item);
    }
    return kept;
  }

  Flow RunFor(const Statement& statement, const ScopePtr& scope, std::string& out) {
    const Value list = LoopItems(statement, scope);
    const std::vector<Value>& items = list.AsList().Items();
    if (items.empty() && statement.blocks.size() == 2) {
      return Run(statement.blocks[1], Inside(scope), out);
    }
    for (size_t i = 0; i < items.size(); ++i) {
      const ScopePtr inner = Inside(scope);
      inner->variables.emplace("loop", Loop{list, i});
      Assign(statement.targets[0], items[i], inner);
      if (Run(statement.blocks[0], inner, out) == Flow::kBreak) break;
    }
    return Flow::kNext;
  }

  Flow RunCapture(const Statement& statement, const ScopePtr& scope, std::string& out) {
    const ScopePtr inner = Inside(scope);
    std::string text;
    if (const Flow flow = Run(statement.blocks[0], inner, text); flow != Flow::kNext) return flow;
    inner->variables.emplace(kCapturedText, std::move(text));
    const Value result = Evaluate(statement.expressions[0], inner);
    if (statement.targets.empty()) {
      Print(result, out);
    } else {
      Assign(statement.targets[0], result, scope);
    }
    return Flow::kNext;
  }

  Flow RunWith(const Statement& statement, const ScopePtr& scope, std::string& out) {
    const ScopePtr inner = Inside(scope);
    for (size_t i = 0; i < statement.targets.size(); ++i) {
      Assign(statement.targets[i], Evaluate(statement.expressions[i], scope), inner);
    }
    return Run(statement.blocks[0], inner, out);
  }

  // The scope holds the macro, so the macro must not keep the scope alive in turn.
  void DefineMacro(const Statement& macro, const ScopePtr& scope) {
    scope->variables[macro.name] =
        Value(Function([this, &macro, home = std::weak_ptr(scope)](const Call& call) {
          if (home.expired()) Fail("the macro '{}' is called after its block ended", macro.name);
          return CallMacro(macro, Inside(home.lock()), call);
        }));
  }

  Value CallMacro(const Statement& macro, const ScopePtr& scope, const Call& call) {
    // Being a namespace, this is told by its address from anything that the caller can pass.
    Namespace absent;
    std::vector<Parameter> parameters;
    parameters.reserve(macro.targets.size());
    for (const Expression& target : macro.targets)
      parameters.push_back({target.name, Value(absent)});
    std::vector<Value> values = call.Match(parameters);
    const int call_line = line_;
    const size_t first_default = values.size() - macro.expressions.size();
    for (size_t i = 0; i < values.size(); ++i) {
      const std::string& name = macro.targets[i].name;
      if (values[i] == Value(absent)) {
        values[i] = i >= first_default
                        ? Evaluate(macro.expressions[i - first_default], scope)
                        : Value::Undefined(fmt::format("the argument '{}' was not given", name));
      }
      scope->variables[name] = values[i];
    }
    std::string text;
    Run(macro.blocks[0], scope, text);
    line_ = call_line;
    return text;
  }

  Value NewNamespace(const Call& call) {
    constexpr size_t kNamespaceBytes = 512;
    const Value dict = MakeDict(call);
    budget_.Spend(kNamespaceBytes + dict.OwnedBytes());
    Namespace& space = namespaces_.emplace_back();
    for (const auto& [name, value] : dict.AsDict().Entries()) space[name.AsString()] = value;
    return Value(space);
  }

  Value Evaluate(const Expression& node, const ScopePtr& scope) {
    Descend();
    line_ = node.line;
    if (!node.operands.empty()) budget_.CheckTime();
    Value value = Compute(node, scope);
    budget_.Spend(value.OwnedBytes());
    --depth_;
    return value;
  }

  // The expressions that decide for themselves which operands to evaluate.
  Value Compute(const Expression& node, const ScopePtr& scope) {
    switch (node.kind) {
      case Expression::Kind::kLiteral:
        return node.literal;
      case Expression::Kind::kVariable:
        return Lookup(node.name, scope.get());
      case Expression::Kind::kAnd:
      case Expression::Kind::kOr: {
        Value left = Evaluate(node.operands[0], scope);
        if (left.IsTruthy() == (node.kind == Expression::Kind::kOr)) return left;
        return Evaluate(node.operands[1], scope);
      }
      case Expression::Kind::kConditional:
        return Evaluate(node.operands[Evaluate(node.operands[1], scope).IsTruthy() ? 0 : 2], scope);
      case Expression::Kind::kComparison:
        return EvaluateComparison(node, scope);
      case Expression::Kind::kCall:
        return EvaluateCall(node, scope);
      case Expression::Kind::kFilter:
      case Expression::Kind::kTest: {
        const Value subject = Evaluate(node.operands[0], scope);
        const Call call = EvaluateArguments(node, node.name, scope);
        if (node.kind == Expression::Kind::kTest) return ApplyTest(subject, call);
        return ApplyFilter(subject, call);
      }
      default: {
        std::vector<Value> operands;
        operands.reserve(node.operands.size());
        for (const Expression& operand : node.operands)
          operands.push_back(Evaluate(operand, scope));
        return Combine(node, operands);
      }
    }
  }

  // The expressions that need all their operands.
  static Value Combine(const Expression& node, const std::vector<Value>& operands) {
    switch (node.kind) {
      case Expression::Kind::kAttribute:
        return GetAttribute(operands[0], node.name);
      case Expression::Kind::kItem:
        return GetItem(operands[0], operands[1]);
      case Expression::Kind::kSlice:
        return Slice(operands[0], operands[1], operands[2], operands[3]);
      case Expression::Kind::kNot:
        return !operands[0].IsTruthy();
      case Expression::Kind::kSign:
        return node.name == "-" ? Negate(operands[0]) : Calculate("+", 0, operands[0]);
      case Expression::Kind::kArithmetic:
        return Calculate(node.name, operands[0], operands[1]);
      case Expression::Kind::kDict: {
        Dict dict;
        for (size_t i = 0; i < operands.size(); i += 2) dict.Set(operands[i], operands[i + 1]);
        return dict;
      }
      default:
        return List(operands, node.kind == Expression::Kind::kTuple);
    }
  }

  bool EvaluateComparison(const Expression& node, const ScopePtr& scope) {
    Value left = Evaluate(node.operands[0], scope);
    for (size_t i = 0; i < node.labels.size(); ++i) {
      Value right = Evaluate(node.operands[i + 1], scope);
      if (!Compare(node.labels[i], left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value EvaluateCall(const Expression& node, const ScopePtr& scope) {
    const Expression& callee = node.operands[0];
    const bool is_attribute = callee.kind == Expression::Kind::kAttribute;
    const Value subject = Evaluate(is_attribute ? callee.operands[0] : callee, scope);
    const Call call = EvaluateArguments(node, callee.name, scope);
    if (!is_attribute) return subject.AsFunction()(call);
    if (const Builtin method = FindMethod(subject, callee.name)) return method(subject, call);
    return GetAttribute(subject, callee.name).AsFunction()(call);
  }

  Call EvaluateArguments(const Expression& node, std::string_view callee, const ScopePtr& scope) {
    Call call{callee, budget_};
    for (size_t i = 0; i < node.labels.size(); ++i) {
      Value argument = Evaluate(node.operands[i + 1], scope);
      if (node.labels[i].empty()) {
        call.positional.push_back(std::move(argument));
      } else if (node.labels[i] == "**") {
        for (const auto& [name, value] : argument.AsDict().Entries()) {
          call.named.emplace_back(name.AsString(), value);
        }
      } else {
        call.named.emplace_back(node.labels[i], std::move(argument));
      }
    }
    return call;
  }

  Budget budget_;
  std::deque<Namespace> namespaces_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

std::string Render(const Block& program, Namespace variables, Budget budget) {
  return Evaluator(budget).Render(program, std::move(variables));
}

}  // namespace outrider::jinja
