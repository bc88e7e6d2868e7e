#pragma once

#include <boost/json/array.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/api/request/field.h"
#include "server/text/answer/call_parser.h"
#include "server/text/grammar/grammar_spec.h"
#include "server/text/request_defaults.h"

namespace outrider {

// All here throw an ApiError that names the field.

struct Tool {
  ToolSchema schema;
  // As one of Chat::tools.
  boost::json::value offer;
};

// The `name` of a function, or of what refers to one.
std::string ReadToolName(const Field& function);

// The tool that `function` defines, by its `strict` and by the schema under `parameters_key`.
Tool ReadTool(const Field& function, std::string_view parameters_key, std::string name,
              const std::string& description);

// The name of a tool that a request chooses, and the field that has it.
struct ChosenTool {
  std::string name;
  Field field;
};

// A request's tools, whichever API it came by. Add them, then choose, and then Settle.
struct ToolUse {
  enum class Choice { kNone, kAuto, kRequired, kNamed };

  // Lets the answer call it, in place of any of the same name. `place` is blamed for too many.
  void Allow(ToolSchema tool, const Field& place);
  // Also shows it at the start of the prompt.
  void Offer(Tool tool, const Field& place);

  void Restrict(std::span<const ChosenTool> tools);
  void RequireCall(const Field& choice_field);
  void RequireCallOf(const ChosenTool& tool);
  // OpenAI's "none", "auto" and "required", and its modes for allowed tools.
  void ChooseByWord(const Field& word);
  void Settle(const RequestDefaults& defaults);

  // Nothing for kNone.
  std::optional<CallOptions> ParserOptions(const CallForm& form) const;

  // Those that the prompt shows at its start, as Chat::tools.
  boost::json::array offered;
  // Once settled, kNone if there are no tools.
  Choice choice = Choice::kAuto;
  std::vector<ToolSchema> callable;
  bool parallel = true;
};

}  // namespace outrider
