#include "server/api/request/tool_use.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/value.hpp>

#include "server/api/request/request_limits.h"
#include "server/text/json.h"

namespace outrider {
namespace {

namespace json = boost::json;

json::object ReadParameters(const std::optional<Field>& parameters) {
  json::object schema = parameters ? parameters->Object() : json::object();
  if (parameters && schema.contains("type") && schema["type"] != "object") {
    parameters->Require("type").Refuse(R"(must be "object")");
  }
  schema.emplace("type", "object");
  // Here, and not in JSON Schema, to list no properties means to take none.
  const bool lists_none = std::ranges::all_of(schema, [](const auto& member) {
    return member.key() == "type" || member.key() == "title" || member.key() == "description" ||
           member.value() == json::object() || member.value() == json::array();
  });
  if (lists_none) schema.emplace("additionalProperties", false);
  return schema;
}

}  // namespace

std::string ReadToolName(const Field& function) {
  std::string name = function.FindString("name", kMaxNameBytes).value_or("");
  if (name.empty()) function.Require("name").Refuse("must not be empty");
  return name;
}

Tool ReadTool(const Field& function, std::string_view parameters_key, std::string name,
              const std::string& description) {
  const std::optional<Field> parameters = function.Find(parameters_key);
  const bool strict = function.BoolOr("strict", false);
  json::object offer = {{"name", name}};
  if (!description.empty()) offer["description"] = description;
  if (parameters) offer["parameters"] = parameters->Json();
  if (strict) offer["strict"] = true;
  return {{std::move(name),
           {fmt::format("{}.{}", function.Name(), parameters_key),
            RoundLongIntegers(ReadParameters(parameters))},
           strict},
          json::object{{"type", "function"}, {"function", std::move(offer)}}};
}

void ToolUse::Allow(ToolSchema tool, const Field& place) {
  const auto same = std::ranges::find(callable, tool.name, &ToolSchema::name);
  if (same != callable.end()) {
    *same = std::move(tool);
  } else if (callable.size() < kMaxTools) {
    callable.push_back(std::move(tool));
  } else {
    place.Refuse(fmt::format("is past the {} tools that a request may have", kMaxTools));
  }
}

void ToolUse::Offer(Tool tool, const Field& place) {
  Allow(std::move(tool.schema), place);
  offered.push_back(std::move(tool.offer));
}

void ToolUse::Restrict(std::span<const ChosenTool> tools) {
  ToolNames unknown;
  for (const ChosenTool& tool : tools) unknown.insert(tool.name);
  std::erase_if(callable, [&](const ToolSchema& tool) { return unknown.erase(tool.name) == 0; });
  for (const ChosenTool& tool : tools) {
    if (unknown.contains(tool.name)) tool.field.Refuse("is not among the tools that can be called");
  }
}

void ToolUse::RequireCall(const Field& choice_field) {
  if (callable.empty()) choice_field.Refuse("needs tools that the client runs");
  choice = Choice::kRequired;
}

void ToolUse::RequireCallOf(const ChosenTool& tool) {
  Restrict({&tool, 1});
  choice = Choice::kNamed;
  parallel = false;
}

void ToolUse::ChooseByWord(const Field& word) {
  if (word.Json() == "none") {
    callable.clear();
  } else if (word.Json() == "required") {
    RequireCall(word);
  } else if (word.Json() != "auto") {
    word.Refuse(R"(must be "none", "auto" or "required")");
  }
}

void ToolUse::Settle(const RequestDefaults& defaults) {
  if (!callable.empty()) return;
  choice = Choice::kNone;
  if (defaults.hides_unusable_tools) offered.clear();
}

std::optional<CallOptions> ToolUse::ParserOptions(const CallForm& form) const {
  if (choice == Choice::kNone) return std::nullopt;
  auto names = std::make_shared<ToolNames>();
  for (const ToolSchema& tool : callable) names->insert(tool.name);
  CallOptions options = {&form, std::move(names), parallel};
  if (form.Markup().tags) {
    auto parameters = std::make_shared<json::object>();
    for (const ToolSchema& tool : callable) parameters->emplace(tool.name, tool.parameters.schema);
    options.parameters = std::move(parameters);
  }
  return options;
}

}  // namespace outrider
