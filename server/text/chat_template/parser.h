#pragma once

#include <string_view>

#include "server/text/chat_template/syntax.h"

// The tags are if, for, set, with, macro, filter, raw, generation, break and continue. There are no
// recursive loops, call blocks, *args or other templates to include.
namespace outrider::jinja {

// Throws Error, as "name:line: cause", on bad syntax or an unknown tag, filter or test. As in
// Jinja, an unknown filter or test under a condition is an error only once it is reached.
Block Parse(std::string_view source, std::string_view name);

}  // namespace outrider::jinja
