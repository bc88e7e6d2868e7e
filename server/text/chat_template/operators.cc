#include "server/text/chat_template/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>

#include "server/text/chat_template/access.h"
#include "server/text/chat_template/formatting.h"
#include "server/text/chat_template/printing.h"
#include "server/text/chat_template/text.h"

namespace outrider::jinja {
namespace {

[[noreturn]] void FailOperands(std::string_view symbol, const Value& a, const Value& b) {
  a.CheckDefined();
  b.CheckDefined();
  Fail("'{}' does not apply to {} and {}", symbol, a.TypeName(), b.TypeName());
}

int64_t Narrow(__int128 number) {
  if (number != static_cast<int64_t>(number)) Fail("an integer needs more than 64 bits");
  return static_cast<int64_t>(number);
}

int64_t Power(__int128 base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = Narrow(result * base);
    if (exponent > 1) base = Narrow(base * base);
  }
  return result;
}

// Python's remainder takes the sign of the divisor.
template <typename Number>
Number FloorRemainder(Number remainder, Number divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

int64_t CalculateIntegers(std::string_view symbol, __int128 a, __int128 b) {
  if (symbol == "+") return Narrow(a + b);
  if (symbol == "-") return Narrow(a - b);
  if (symbol == "*") return Narrow(a * b);
  if (symbol == "**") return Power(a, Narrow(b));
  const __int128 remainder = FloorRemainder(a % b, b);
  return Narrow(symbol == "%" ? remainder : (a - remainder) / b);
}

double CalculateFloats(std::string_view symbol, double a, double b) {
  if (symbol == "+") return a + b;
  if (symbol == "-") return a - b;
  if (symbol == "*") return a * b;
  if (symbol == "/") return a / b;
  if (symbol == "**") return std::pow(a, b);
  const double remainder = FloorRemainder(std::fmod(a, b), b);
  return symbol == "%" ? remainder : std::round((a - remainder) / b);
}

Value CalculateNumbers(std::string_view symbol, const Value& a, const Value& b) {
  if ((symbol == "/" || symbol == "//" || symbol == "%") && !b.IsTruthy()) Fail("division by zero");
  const bool is_fraction = symbol == "/" || (symbol == "**" && b.AsFloat() < 0);
  if (a.IsIntegral() && b.IsIntegral() && !is_fraction) {
    return CalculateIntegers(symbol, a.AsInt(), b.AsInt());
  }
  return CalculateFloats(symbol, a.AsFloat(), b.AsFloat());
}

List Extend(List list, const List& tail, int64_t times) {
  for (; times > 0 && !tail.Items().empty(); --times) {
    for (const Value& item : tail.Items()) list.Add(item);
  }
  return list;
}

Value RepeatSequence(const Value& sequence, int64_t times) {
  if (sequence.IsString()) return Repeat(sequence.AsString(), times);
  return Extend(List({}, sequence.AsList().IsTuple()), sequence.AsList(), times);
}

std::partial_ordering Order(std::string_view symbol, const Value& a, const Value& b) {
  if (a.IsIntegral() && b.IsIntegral()) return a.AsInt() <=> b.AsInt();
  if (a.IsNumber() && b.IsNumber()) return a.AsFloat() <=> b.AsFloat();
  if (a.IsString() && b.IsString()) return a.AsString() <=> b.AsString();
  if (!a.IsList() || a.TypeName() != b.TypeName()) FailOperands(symbol, a, b);
  const std::vector<Value>& left = a.AsList().Items();
  const std::vector<Value>& right = b.AsList().Items();
  const auto [x, y] = std::mismatch(left.begin(), left.end(), right.begin(), right.end());
  return x == left.end() || y == right.end() ? left.size() <=> right.size() : Order(symbol, *x, *y);
}

bool Contains(const Value& container, const Value& item) {
  if (container.IsString()) return Find(container.AsString(), item.AsString()) != std::string::npos;
  if (container.IsDict()) return container.AsDict().Find(item) != nullptr;
  const Value list = ToList(container);
  const std::vector<Value>& items = list.AsList().Items();
  return std::find(items.begin(), items.end(), item) != items.end();
}

}  // namespace

Value Calculate(std::string_view symbol, const Value& a, const Value& b) {
  if (symbol == "~" || (symbol == "+" && a.IsString() && b.IsString())) return Str(a) + Str(b);
  if (a.IsNumber() && b.IsNumber()) return CalculateNumbers(symbol, a, b);
  if (symbol == "+" && a.IsList() && a.TypeName() == b.TypeName()) {
    return Extend(a.AsList(), b.AsList(), 1);
  }
  if (symbol == "*") {
    if ((a.IsString() || a.IsList()) && b.IsIntegral()) return RepeatSequence(a, b.AsInt());
    if ((b.IsString() || b.IsList()) && a.IsIntegral()) return RepeatSequence(b, a.AsInt());
  }
  if (symbol == "%" && a.IsString()) return PercentFormat(a.AsString(), b);
  FailOperands(symbol, a, b);
}

bool Compare(std::string_view symbol, const Value& a, const Value& b) {
  if (symbol == "==") return a == b;
  if (symbol == "!=") return a != b;
  if (symbol == "in") return Contains(b, a);
  if (symbol == "not in") return !Contains(b, a);
  const std::partial_ordering order = Order(symbol, a, b);
  if (std::is_eq(order)) return symbol.ends_with('=');
  return symbol.starts_with('<') ? std::is_lt(order) : std::is_gt(order);
}

bool Less(const Value& a, const Value& b) { return Compare("<", a, b); }

Value Negate(const Value& number) {
  return number.IsIntegral() ? Calculate("-", 0, number) : Value(-number.AsFloat());
}

int64_t Truncate(const Value& number) {
  if (number.IsIntegral()) return number.AsInt();
  if (!(std::abs(number.AsFloat()) < 0x1p63)) Fail("{} does not fit an integer", Repr(number));
  return static_cast<int64_t>(number.AsFloat());
}

}  // namespace outrider::jinja
