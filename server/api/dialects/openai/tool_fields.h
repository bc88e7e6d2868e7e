#pragma once

#include "server/api/request/tool_use.h"

namespace outrider {

// Reads `tools`, `tool_choice` and `parallel_tool_calls`, or their older forms, `functions` and
// `function_call`. Throws an ApiError that names the field.
ToolUse ReadToolUse(const Field& body, const RequestDefaults& defaults);

bool HasOlderFunctions(const Field& body);

}  // namespace outrider
