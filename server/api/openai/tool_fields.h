#pragma once

#include <boost/json/array.hpp>
#include <optional>
#include <vector>

#include "server/api/openai/field.h"
#include "server/text/answer/call_parser.h"
#include "server/text/grammar/grammar_spec.h"
#include "server/text/request_defaults.h"

namespace outrider {

struct ToolUse {
  enum class Choice { kNone, kAuto, kRequired, kNamed };

  // Nothing for kNone.
  std::optional<CallOptions> ParserOptions(CallForm form) const;

  // Those that the prompt shows, as Chat::tools.
  boost::json::array offered;
  // kNone if there are no tools.
  Choice choice = Choice::kNone;
  // Those that the answer may call.
  std::vector<ToolSchema> callable;
  bool parallel = true;
  // They came as `functions`, so a call goes back as `function_call`.
  bool as_functions = false;
};

// Reads `tools`, `tool_choice` and `parallel_tool_calls`, or their older forms, `functions` and
// `function_call`. Throws an ApiError that names the field.
ToolUse ReadToolUse(const Field& body, const RequestDefaults& defaults);

}  // namespace outrider
