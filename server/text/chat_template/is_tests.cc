// The tests that follow `is`.

#include "server/text/chat_template/access.h"
#include "server/text/chat_template/builtins.h"
#include "server/text/chat_template/operators.h"
#include "server/text/chat_template/printing.h"
#include "server/text/chat_template/text.h"

namespace outrider::jinja {
namespace {

template <Value::Kind kind>
bool HasKind(const Value& value) {
  return value.GetKind() == kind;
}

bool IsDefined(const Value& value) { return !value.IsUndefined(); }
bool IsNumber(const Value& value) { return value.IsNumber(); }
bool IsTrue(const Value& value) { return value.IsBool() && value.IsTruthy(); }
bool IsFalse(const Value& value) { return value.IsBool() && !value.IsTruthy(); }
bool IsEven(const Value& value) { return Calculate("%", value, 2) == 0; }
bool IsOdd(const Value& value) { return Calculate("%", value, 2) == 1; }

bool IsLower(const Value& value) {
  const std::string text = Str(value);
  return text == Lower(text) && text != Upper(text);
}

bool IsUpper(const Value& value) {
  const std::string text = Str(value);
  return text == Upper(text) && text != Lower(text);
}

Value Other(const Call& call) { return call.Bind({{"other"}})[0]; }

Value IsDivisibleBy(const Value& value, const Call& call) {
  return Calculate("%", value, Other(call)) == 0;
}

Value IsSameAs(const Value& value, const Call& call) {
  const Value other = Other(call);
  if (value.GetKind() != other.GetKind()) return false;
  if (value.IsList()) return &value.AsList() == &other.AsList();
  if (value.IsDict()) return &value.AsDict() == &other.AsDict();
  return value == other;
}

template <char... symbol>
Value Compares(const Value& value, const Call& call) {
  return Compare(std::string{symbol...}, value, Other(call));
}

constexpr NamedBuiltin kTests[] = {
    {"!=", Compares<'!', '='>},
    {"<", Compares<'<'>},
    {"<=", Compares<'<', '='>},
    {"==", Compares<'=', '='>},
    {">", Compares<'>'>},
    {">=", Compares<'>', '='>},
    {"boolean", Unary<HasKind<Value::Kind::kBool>>},
    {"callable", Unary<HasKind<Value::Kind::kFunction>>},
    {"defined", Unary<IsDefined>},
    {"divisibleby", IsDivisibleBy},
    {"eq", Compares<'=', '='>},
    {"equalto", Compares<'=', '='>},
    {"even", Unary<IsEven>},
    {"false", Unary<IsFalse>},
    {"float", Unary<HasKind<Value::Kind::kFloat>>},
    {"ge", Compares<'>', '='>},
    {"greaterthan", Compares<'>'>},
    {"gt", Compares<'>'>},
    {"in", Compares<'i', 'n'>},
    {"integer", Unary<HasKind<Value::Kind::kInt>>},
    {"iterable", Unary<IsIterable>},
    {"le", Compares<'<', '='>},
    {"lessthan", Compares<'<'>},
    {"lower", Unary<IsLower>},
    {"lt", Compares<'<'>},
    {"mapping", Unary<HasKind<Value::Kind::kDict>>},
    {"ne", Compares<'!', '='>},
    {"none", Unary<HasKind<Value::Kind::kNone>>},
    {"number", Unary<IsNumber>},
    {"odd", Unary<IsOdd>},
    {"sameas", IsSameAs},
    {"sequence", Unary<IsIterable>},
    {"string", Unary<HasKind<Value::Kind::kString>>},
    {"true", Unary<IsTrue>},
    {"undefined", Unary<HasKind<Value::Kind::kUndefined>>},
    {"upper", Unary<IsUpper>},
};

}  // namespace

Builtin FindTest(std::string_view name) { return FindBuiltin(kTests, name); }

bool ApplyTest(const Value& subject, const Call& call) {
  const Builtin test = FindTest(call.callee);
  if (test == nullptr) Fail("unknown test '{}'", call.callee);
  return test(subject, call).IsTruthy();
}

}  // namespace outrider::jinja
