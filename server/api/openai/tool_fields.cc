#include "server/api/openai/tool_fields.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/value.hpp>

#include "server/api/openai/request_limits.h"

namespace outrider {
namespace {

namespace json = boost::json;

Field FunctionOf(const Field& tool) {
  if (const auto type = tool.Find("type"); type && type->Json() != "function") {
    type->Refuse(R"(must be "function": no other kind is supported)");
  }
  return tool.Require("function");
}

ToolSchema ReadTool(const Field& tool) {
  const Field function = FunctionOf(tool);
  const std::string name = function.FindString("name", kMaxNameBytes).value_or("");
  if (name.empty()) function.Require("name").Refuse("must not be empty");
  const std::optional<Field> parameters = function.Find("parameters");
  json::object schema = parameters ? parameters->Object() : json::object();
  if (!schema.emplace("type", "object").second && schema["type"] != "object") {
    parameters->Require("type").Refuse(R"(must be "object")");
  }
  // Here, and not in JSON Schema, to list no properties means to take none.
  const bool lists_none = std::ranges::all_of(schema, [](const auto& member) {
    return member.key() == "type" || member.key() == "title" || member.key() == "description" ||
           member.value() == json::object() || member.value() == json::array();
  });
  if (lists_none) schema.emplace("additionalProperties", false);
  return {name, {function.Name() + ".parameters", std::move(schema)}};
}

void ReadChoice(const Field& field, ToolUse& use) {
  using enum ToolUse::Choice;
  if (field.Json() == "auto") return;
  if (field.Json() == "none") {
    use.choice = kNone;
    use.callable.clear();
    return;
  }
  if (field.Json() != "required" && !field.Json().is_object()) {
    field.Refuse(R"(must be "none", "auto", "required" or a named function)");
  }
  if (use.callable.empty()) field.Refuse("needs tools");
  use.choice = field.Json().is_object() ? kNamed : kRequired;
  if (use.choice == kRequired) return;
  const Field name = FunctionOf(field).Require("name");
  std::erase_if(use.callable,
                [wanted = name.String()](const ToolSchema& tool) { return tool.name != wanted; });
  if (use.callable.empty()) name.Refuse("is not among the tools");
  use.parallel = false;
}

}  // namespace

std::optional<CallOptions> ToolUse::ParserOptions(CallForm form) const {
  if (choice == Choice::kNone) return std::nullopt;
  auto names = std::make_shared<std::set<std::string>>();
  for (const ToolSchema& tool : callable) names->insert(tool.name);
  return CallOptions{form, std::move(names), parallel};
}

ToolUse ReadToolUse(const Field& body) {
  ToolUse use = {.parallel = body.BoolOr("parallel_tool_calls", true)};
  if (const std::optional<Field> tools = body.Find("tools")) {
    for (const Field& tool : tools->Items(kMaxTools)) use.callable.push_back(ReadTool(tool));
  }
  if (!use.callable.empty()) use.choice = ToolUse::Choice::kAuto;
  if (const std::optional<Field> choice = body.Find("tool_choice")) ReadChoice(*choice, use);
  return use;
}

}  // namespace outrider
