#include "server/api/dialects/openai/tool_fields.h"

#include <boost/json/value.hpp>

#include "server/api/request/request_limits.h"

namespace outrider {
namespace {

Field FunctionOf(const Field& tool) {
  if (const auto type = tool.Find("type"); type && type->Json() != "function") {
    type->Refuse(R"(must be "function": no other kind is supported)");
  }
  return tool.Require("function");
}

// Templates get it as the client wrote it.
void OfferAsGiven(const Field& function, boost::json::value offer, ToolUse& use) {
  use.Offer({ReadTool(function, "parameters", ReadToolName(function), "").schema, std::move(offer)},
            function);
}

ChosenTool Chosen(const Field& function) {
  return {ReadToolName(function), function.Require("name")};
}

void ReadChatToolChoice(const Field& field, ToolUse& use) {
  if (!field.Json().is_object()) return use.ChooseByWord(field);
  const std::optional<Field> allowed = field.Find("allowed_tools");
  if (!allowed) {
    return use.RequireCallOf(Chosen(field.Name() == "function_call" ? field : FunctionOf(field)));
  }
  std::vector<ChosenTool> tools;
  for (const Field& tool : allowed->Require("tools").Items(kMaxTools)) {
    tools.push_back(Chosen(FunctionOf(tool)));
  }
  use.Restrict(tools);
  use.ChooseByWord(allowed->Require("mode"));
}

}  // namespace

ToolUse ReadToolUse(const Field& body, const RequestDefaults& defaults) {
  ToolUse use = {.parallel = body.BoolOr("parallel_tool_calls", true)};
  for (const Field& tool : body.ItemsOf("tools", kMaxTools)) {
    OfferAsGiven(FunctionOf(tool), tool.Json(), use);
  }
  if (HasOlderFunctions(body)) {
    if (!use.callable.empty()) body.Require("functions").Refuse("cannot go with tools");
    for (const Field& function : body.ItemsOf("functions", kMaxTools)) {
      OfferAsGiven(function, {{"type", "function"}, {"function", function.Json()}}, use);
    }
    use.parallel = false;
  }
  for (const char* key : {"function_call", "tool_choice"}) {
    if (const std::optional<Field> choice = body.Find(key)) ReadChatToolChoice(*choice, use);
  }
  use.Settle(defaults);
  return use;
}

bool HasOlderFunctions(const Field& body) {
  const std::optional<Field> functions = body.Find("functions");
  return functions && !functions->Array().empty();
}

}  // namespace outrider
