#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "server/text/chat_template/value.h"

namespace outrider::jinja {

struct Parameter {
  std::string_view name;
  std::optional<Value> fallback;  // A parameter without one is required.
};

// The arguments of one call of a function, macro, method, filter or test.
struct Call {
  // The argument for each parameter, in order. Throws Fault if the arguments do not fit.
  std::vector<Value> Match(std::span<const Parameter> parameters) const;

  // The same, ready to unpack: `auto [width, fill] = call.Bind({{"width"}, {"fill", " "}})`.
  template <size_t N>
  std::array<Value, N> Bind(const Parameter (&parameters)[N]) const {
    std::array<Value, N> values;
    std::ranges::move(Match(parameters), values.begin());
    return values;
  }

  void ExpectNoArguments() const { Match({}); }

  std::string_view callee;
  Budget& budget;
  std::vector<Value> positional;
  std::vector<std::pair<std::string, Value>> named;
};

// A filter, test or method, which applies to a subject.
using Builtin = Value (*)(const Value& subject, const Call& call);

struct NamedBuiltin {
  std::string_view name;
  Builtin apply;
};

// Null if the table has no such name.
Builtin FindBuiltin(std::span<const NamedBuiltin> table, std::string_view name);

// Makes a Builtin of a function of the subject alone.
template <auto function>
Value Unary(const Value& subject, const Call& call) {
  call.ExpectNoArguments();
  return function(subject);
}

}  // namespace outrider::jinja
