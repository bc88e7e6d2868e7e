#pragma once

#include <string_view>

#include "server/text/chat_template/value.h"

// Python's operators. Each throws Fault on operands that Python refuses, and where an integer
// would need more than 64 bits.
namespace outrider::jinja {

// `symbol` is one of + - * / // % ** ~.
Value Calculate(std::string_view symbol, const Value& a, const Value& b);

// `symbol` is one of == != < <= > >=, "in" or "not in".
bool Compare(std::string_view symbol, const Value& a, const Value& b);

bool Less(const Value& a, const Value& b);
Value Negate(const Value& number);
int64_t Truncate(const Value& number);

}  // namespace outrider::jinja
