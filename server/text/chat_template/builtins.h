#pragma once

#include <string_view>

#include "server/text/chat_template/call.h"

// The filters, tests, methods and functions that a template can name. Each lookup gives null for
// a name that it does not know.
namespace outrider::jinja {

Builtin FindScalarFilter(std::string_view name);
Builtin FindSequenceFilter(std::string_view name);
Builtin FindTest(std::string_view name);
Builtin FindStringMethod(std::string_view name);
Builtin FindMethod(const Value& subject, std::string_view name);
Function FindFunction(std::string_view name);

inline Builtin FindFilter(std::string_view name) {
  const Builtin filter = FindScalarFilter(name);
  return filter != nullptr ? filter : FindSequenceFilter(name);
}

// These apply the filter or test named `call.callee`, and throw Fault if there is none.
Value ApplyFilter(const Value& subject, const Call& call);
bool ApplyTest(const Value& subject, const Call& call);

// Python's dict(...), from a dict or a list of pairs, and from named arguments.
Dict MakeDict(const Call& call);

}  // namespace outrider::jinja
