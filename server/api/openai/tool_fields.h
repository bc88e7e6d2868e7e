#pragma once

#include <boost/json/array.hpp>
#include <optional>
#include <vector>

#include "server/api/openai/field.h"
#include "server/text/answer/call_parser.h"
#include "server/text/grammar/grammar_spec.h"

namespace outrider {

struct ToolUse {
  enum class Choice { kNone, kAuto, kRequired, kNamed };

  // Nothing for kNone.
  std::optional<CallOptions> ParserOptions(CallForm form) const;

  // kNone if there are no tools.
  Choice choice = Choice::kNone;
  // Those that the answer may call.
  std::vector<ToolSchema> callable;
  bool parallel = true;
};

// Reads `tools`, `tool_choice` and `parallel_tool_calls`. Throws an ApiError that names the field.
ToolUse ReadToolUse(const Field& body);

}  // namespace outrider
