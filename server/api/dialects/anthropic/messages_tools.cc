#include "server/api/dialects/anthropic/messages_tools.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/value.hpp>

#include "server/api/request/conversation.h"
#include "server/api/request/request_limits.h"
#include "server/api/request/unsupported_fields.h"
#include "server/text/chat/tools_as_text.h"

namespace outrider {
namespace {

// Any other is one that Anthropic runs, or whose schema only its own models know.
bool IsClientsOwn(const Field& tool) {
  const std::string type = tool.FindString("type", kMaxNameBytes).value_or("custom");
  if (type == "function")
    tool.Refuse("is in OpenAI's form: give it a name and an input_schema, and no type");
  return type == "custom";
}

Tool ReadClientsTool(const Field& tool) {
  RefuseMisnamed(tool, "parameters", "input_schema");
  return ReadTool(tool, "input_schema", ReadToolName(tool), ReadContentOf(tool, "description"));
}

}  // namespace

MessagesTools::MessagesTools(const Field& body) : body_(body) {
  const std::vector<Field> tools = body.ItemsOf("tools", kMaxTools);
  // A search that the server would have to run can load nothing.
  const bool can_load = std::ranges::none_of(tools, [](const Field& tool) {
    return tool.FindString("type", kMaxNameBytes).value_or("").starts_with("tool_search_tool");
  });
  for (const Field& field : tools) {
    if (!IsClientsOwn(field)) continue;
    Tool tool = ReadClientsTool(field);
    if (can_load && field.BoolOr("defer_loading", false)) {
      deferred_[tool.schema.name] = DescribeTool(tool.offer);
      use_.Allow(std::move(tool.schema), field);
    } else {
      use_.Offer(std::move(tool), field);
    }
  }
}

std::string MessagesTools::Reference(const Field& block, std::string_view name_key) {
  const std::string name = block.Require(name_key).String();
  removed_.erase(name);
  const auto deferred = deferred_.extract(name);
  return AnnounceTool(deferred ? deferred.mapped() : name);
}

std::string MessagesTools::Addition(const Field& block) {
  const Field change = block.Require("tool");
  const std::optional<Field> definition = change.Find("definition");
  if (!definition) return Reference(change, "name");
  if (!IsClientsOwn(*definition)) return "";
  Tool tool = ReadClientsTool(*definition);
  removed_.erase(tool.schema.name);
  use_.Allow(std::move(tool.schema), *definition);
  return AnnounceTool(DescribeTool(tool.offer));
}

std::string MessagesTools::Removal(const Field& block) {
  const std::string name = ReadToolName(block.Require("tool"));
  removed_.insert(name);
  return fmt::format("You can no longer call this function: {}", name);
}

ToolUse MessagesTools::Finish(const RequestDefaults& defaults) && {
  std::erase_if(use_.callable,
                [&](const ToolSchema& tool) { return removed_.contains(tool.name); });
  if (const std::optional<Field> choice = body_.Find("tool_choice")) {
    use_.parallel = !choice->BoolOr("disable_parallel_tool_use", false);
    const Field type = choice->Require("type");
    if (type.Json() == "tool") {
      use_.RequireCallOf({ReadToolName(*choice), choice->Require("name")});
    } else if (type.Json() == "any") {
      use_.RequireCall(*choice);
    } else if (type.Json() == "none") {
      use_.callable.clear();
    } else if (type.Json() != "auto") {
      type.Refuse(R"(must be "auto", "any", "tool" or "none")");
    }
  }
  use_.Settle(defaults);
  return std::move(use_);
}

}  // namespace outrider
