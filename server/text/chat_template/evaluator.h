#pragma once

#include <string>

#include "server/text/chat_template/syntax.h"

namespace outrider::jinja {

// Runs a parsed template, which it does not change. Throws Error: with the template's own message
// if it calls raise_exception, and with the line and the cause if it faults.
std::string Render(const Block& program, Namespace variables, Budget budget = Budget());

}  // namespace outrider::jinja
