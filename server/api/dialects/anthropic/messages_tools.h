#pragma once

#include <map>
#include <string>

#include "server/api/request/tool_use.h"

namespace outrider {

// The tools of a request to /v1/messages. One that is deferred, or comes later, is described where
// the conversation brings it in, so that the prompt before that stays as it was. It views the
// request's JSON. All methods throw an ApiError that names the field.
class MessagesTools {
 public:
  explicit MessagesTools(const Field& body);

  // Each takes a block of that type, and returns its text for the model.
  std::string Reference(const Field& block, std::string_view name_key = "tool_name");
  std::string Addition(const Field& block);
  std::string Removal(const Field& block);

  // With `tool_choice`.
  ToolUse Finish(const RequestDefaults& defaults) &&;

 private:
  Field body_;
  ToolUse use_;
  // The descriptions of those that the prompt has not shown yet.
  std::map<std::string, std::string> deferred_;
  ToolNames removed_;
};

}  // namespace outrider
