// The filters that make text and numbers.

#include <algorithm>
#include <charconv>
#include <cmath>

#include "server/text/chat_template/builtins.h"
#include "server/text/chat_template/formatting.h"
#include "server/text/chat_template/operators.h"
#include "server/text/chat_template/printing.h"
#include "server/text/chat_template/text.h"

namespace outrider::jinja {
namespace {

// Applies the string method that has the filter's name.
Value SameAsMethod(const Value& subject, const Call& call) {
  return FindStringMethod(call.callee)(Str(subject), call);
}

Value Trim(const Value& subject, const Call& call) {
  return FindStringMethod("strip")(Str(subject), call);
}

Value Replaced(const Value& subject, const Call& call) {
  const auto [from, to, count] = call.Bind({{"old"}, {"new"}, {"count", Value()}});
  return Replace(Str(subject), Str(from), Str(to), count.IsNone() ? -1 : count.AsInt());
}

std::string TitleWords(const Value& subject) {
  return Title(Str(subject), [](char32_t character) {
    return IsSpace(character) || std::u32string_view(U"-({[<").find(character) != std::string::npos;
  });
}

std::string Escape(const Value& subject) {
  constexpr std::pair<const char*, const char*> kEntities[] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  std::string text = Str(subject);
  for (const auto& [character, entity] : kEntities) text = Replace(text, character, entity, -1);
  return text;
}

std::string Indentation(const Value& width) {
  return width.IsString() ? width.AsString() : Repeat(" ", width.AsInt());
}

Value Indent(const Value& subject, const Call& call) {
  const auto [width, first, blank] = call.Bind({{"width", 4}, {"first", false}, {"blank", false}});
  const std::string indentation = Indentation(width);
  const Value list =
      FindStringMethod("splitlines")(subject.AsString() + "\n", {call.callee, call.budget});
  const std::vector<Value>& lines = list.AsList().Items();
  std::string out;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) out += '\n';
    if (i == 0 ? first.IsTruthy() : blank.IsTruthy() || lines[i].IsTruthy()) {
      Append(out, indentation);
    }
    Append(out, lines[i].AsString());
  }
  return out;
}

Value Format(const Value& format, const Call& call) {
  if (call.named.empty()) {
    return PercentFormat(Str(format), List(call.positional, /*is_tuple=*/true));
  }
  return PercentFormat(Str(format), MakeDict(call));
}

Value ToJson(const Value& subject, const Call& call) {
  const auto [ensure_ascii, indent, separators, sort_keys] = call.Bind({{"ensure_ascii", false},
                                                                        {"indent", Value()},
                                                                        {"separators", Value()},
                                                                        {"sort_keys", false}});
  JsonStyle style{.ensure_ascii = ensure_ascii.IsTruthy(), .sort_keys = sort_keys.IsTruthy()};
  if (!indent.IsNone()) {
    style.indent = Indentation(indent);
    style.item_separator.pop_back();  // The line break takes the place of the space.
  }
  if (!separators.IsNone()) {
    const std::vector<Value>& pair = separators.AsList().Items();
    if (pair.size() != 2) Fail("'tojson' needs two separators");
    style.item_separator = pair[0].AsString();
    style.key_separator = pair[1].AsString();
  }
  return Json(subject, style);
}

Value Default(const Value& subject, const Call& call) {
  const auto [fallback, if_false] = call.Bind({{"default_value", ""}, {"boolean", false}});
  return subject.IsUndefined() || (if_false.IsTruthy() && !subject.IsTruthy()) ? fallback : subject;
}

template <typename Number>
std::optional<Value> ParseNumber(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return {};
  return number;
}

std::optional<Value> ToNumber(const Value& subject) {
  subject.CheckDefined();
  if (subject.IsNumber()) return subject;
  if (!subject.IsString()) return {};
  std::string_view text = Strip(subject.AsString());
  if (text.starts_with('+')) text.remove_prefix(1);
  const std::optional<Value> integer = ParseNumber<int64_t>(text);
  return integer ? integer : ParseNumber<double>(text);
}

Value ToInt(const Value& subject, const Call& call) {
  const auto [fallback] = call.Bind({{"default", 0}});
  const std::optional<Value> number = ToNumber(subject);
  return number && std::isfinite(number->AsFloat()) ? Value(Truncate(*number)) : fallback;
}

Value ToFloat(const Value& subject, const Call& call) {
  const auto [fallback] = call.Bind({{"default", 0.0}});
  const std::optional<Value> number = ToNumber(subject);
  return number ? Value(number->AsFloat()) : fallback;
}

Value Abs(const Value& number) { return std::signbit(number.AsFloat()) ? Negate(number) : number; }

Value Round(const Value& number, const Call& call) {
  constexpr int64_t kMaxDigits = 300;
  const auto [precision, method] = call.Bind({{"precision", 0}, {"method", "common"}});
  const int64_t digits = std::clamp(precision.AsInt(), -kMaxDigits, kMaxDigits);
  const double scale = std::pow(10.0, digits);
  if (method == "ceil") return std::ceil(number.AsFloat() * scale) / scale;
  if (method == "floor") return std::floor(number.AsFloat() * scale) / scale;
  if (method != "common") Fail("'round' has no method {}", Repr(method));
  if (digits < 0) {
    const Value rounded = std::nearbyint(number.AsFloat() * scale) * std::pow(10.0, -digits);
    return number.IsIntegral() ? Value(Truncate(rounded)) : rounded;
  }
  if (number.IsIntegral()) return number;
  // Printing rounds the exact value, as Python does. Scaling would round twice.
  return ParseNumber<double>(fmt::format("{:.{}f}", number.AsFloat(), digits)).value_or(number);
}

constexpr NamedBuiltin kScalarFilters[] = {
    {"abs", Unary<Abs>},
    {"capitalize", SameAsMethod},
    {"d", Default},
    {"default", Default},
    {"e", Unary<Escape>},
    {"escape", Unary<Escape>},
    {"float", ToFloat},
    {"format", Format},
    {"indent", Indent},
    {"int", ToInt},
    {"lower", SameAsMethod},
    {"replace", Replaced},
    {"round", Round},
    {"safe", Unary<Str>},  // There is no Markup type, so + never escapes
                           // its other operand.
    {"string", Unary<Str>},
    {"title", Unary<TitleWords>},
    {"tojson", ToJson},
    {"trim", Trim},
    {"upper", SameAsMethod},
};

}  // namespace

Builtin FindScalarFilter(std::string_view name) { return FindBuiltin(kScalarFilters, name); }

Value ApplyFilter(const Value& subject, const Call& call) {
  const Builtin filter = FindFilter(call.callee);
  if (filter == nullptr) Fail("unknown filter '{}'", call.callee);
  return filter(subject, call);
}

}  // namespace outrider::jinja
