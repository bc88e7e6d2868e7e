#include "server/api/openai/tool_fields.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/value.hpp>

#include "server/api/openai/request_limits.h"
#include "server/text/json.h"

namespace outrider {
namespace {

namespace json = boost::json;

Field FunctionOf(const Field& tool) {
  if (const auto type = tool.Find("type"); type && type->Json() != "function") {
    type->Refuse(R"(must be "function": no other kind is supported)");
  }
  return tool.Require("function");
}

ToolSchema ReadTool(const Field& function) {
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
  return {name,
          {function.Name() + ".parameters", RoundLongIntegers(std::move(schema))},
          function.BoolOr("strict", false)};
}

// Keeps the tools that `functions` name.
void Restrict(const std::vector<Field>& functions, ToolUse& use) {
  std::set<std::string> unknown;
  for (const Field& function : functions) unknown.insert(function.Require("name").String());
  std::erase_if(use.callable, [&](const ToolSchema& tool) { return !unknown.contains(tool.name); });
  for (const ToolSchema& tool : use.callable) unknown.erase(tool.name);
  for (const Field& function : functions) {
    const Field name = function.Require("name");
    if (unknown.contains(name.String())) name.Refuse("is not among the tools");
  }
}

void ReadAllowedTools(const Field& allowed, ToolUse& use) {
  std::vector<Field> functions;
  for (const Field& tool : allowed.Require("tools").Items(kMaxTools)) {
    functions.push_back(FunctionOf(tool));
  }
  Restrict(functions, use);
  const Field mode = allowed.Require("mode");
  if (mode.Json() == "required") {
    if (use.callable.empty()) mode.Refuse("needs tools");
    use.choice = ToolUse::Choice::kRequired;
  } else if (mode.Json() != "auto") {
    mode.Refuse(R"(must be "auto" or "required")");
  } else if (use.callable.empty()) {
    use.choice = ToolUse::Choice::kNone;
  }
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
  if (field.Json() == "required") {
    use.choice = kRequired;
  } else if (const std::optional<Field> allowed = field.Find("allowed_tools")) {
    ReadAllowedTools(*allowed, use);
  } else {
    Restrict({field.Name() == "function_call" ? field : FunctionOf(field)}, use);
    use.choice = kNamed;
    use.parallel = false;
  }
}

}  // namespace

std::optional<CallOptions> ToolUse::ParserOptions(CallForm form) const {
  if (choice == Choice::kNone) return std::nullopt;
  auto names = std::make_shared<std::set<std::string>>();
  for (const ToolSchema& tool : callable) names->insert(tool.name);
  return CallOptions{form, std::move(names), parallel};
}

ToolUse ReadToolUse(const Field& body, const RequestDefaults& defaults) {
  ToolUse use = {.parallel = body.BoolOr("parallel_tool_calls", true)};
  if (const std::optional<Field> tools = body.Find("tools")) {
    for (const Field& tool : tools->Items(kMaxTools)) {
      use.callable.push_back(ReadTool(FunctionOf(tool)));
    }
    use.offered = tools->Array();
  }
  if (const auto functions = body.Find("functions"); functions && !functions->Array().empty()) {
    if (!use.callable.empty()) functions->Refuse("cannot go with tools");
    for (const Field& function : functions->Items(kMaxTools)) {
      use.callable.push_back(ReadTool(function));
      use.offered.emplace_back(json::object{{"type", "function"}, {"function", function.Json()}});
    }
    use.as_functions = true;
    use.parallel = false;
  }
  if (!use.callable.empty()) use.choice = ToolUse::Choice::kAuto;
  for (const char* key : {"function_call", "tool_choice"}) {
    if (const std::optional<Field> choice = body.Find(key)) ReadChoice(*choice, use);
  }
  if (use.choice == ToolUse::Choice::kNone && defaults.hides_unusable_tools) use.offered.clear();
  return use;
}

}  // namespace outrider
