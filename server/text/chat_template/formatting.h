#pragma once

#include <string>
#include <string_view>

#include "server/text/chat_template/call.h"

// Python's format strings, in their everyday forms. Any other form throws Fault.
namespace outrider::jinja {

// `format % arguments`, where the arguments are a tuple, a dict or one value.
std::string PercentFormat(std::string_view format, const Value& arguments);

// `format.format(...)`, with the fields {}, {0} and {name}.
std::string BraceFormat(std::string_view format, const Call& call);

}  // namespace outrider::jinja
