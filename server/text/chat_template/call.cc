#include "server/text/chat_template/call.h"

namespace outrider::jinja {

std::vector<Value> Call::Match(std::span<const Parameter> parameters) const {
  if (positional.size() > parameters.size()) {
    Fail("'{}' takes at most {} arguments, not {}", callee, parameters.size(), positional.size());
  }
  std::vector<std::optional<Value>> given(positional.begin(), positional.end());
  given.resize(parameters.size());
  for (const auto& [name, value] : named) {
    const size_t at = std::ranges::find(parameters, name, &Parameter::name) - parameters.begin();
    if (at == parameters.size()) Fail("'{}' has no parameter '{}'", callee, name);
    if (given[at]) Fail("'{}' got its argument '{}' twice", callee, name);
    given[at] = value;
  }
  std::vector<Value> values;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const std::optional<Value>& value = given[i] ? given[i] : parameters[i].fallback;
    if (!value) Fail("'{}' needs its argument '{}'", callee, parameters[i].name);
    values.push_back(*value);
  }
  return values;
}

Builtin FindBuiltin(std::span<const NamedBuiltin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &NamedBuiltin::name);
  return found == table.end() ? nullptr : found->apply;
}

}  // namespace outrider::jinja
