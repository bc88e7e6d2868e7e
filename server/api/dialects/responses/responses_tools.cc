#include "server/api/dialects/responses/responses_tools.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/parse.hpp>

#include "server/api/request/conversation.h"
#include "server/api/request/request_limits.h"
#include "server/text/chat/tools_as_text.h"

namespace outrider {
namespace {

std::optional<ClientTool::Kind> KindOfTool(const Field& tool) {
  const std::string type = tool.Require("type").String();
  if (type == "function") return ClientTool::Kind::kFunction;
  if (type == "custom") return ClientTool::Kind::kCustom;
  if (type == kToolSearchName && tool.FindString("execution", kMaxNameBytes) == "client") {
    return ClientTool::Kind::kToolSearch;
  }
  return std::nullopt;
}

// As in vLLM.
std::string FlatName(const std::string& name_space, const std::string& name) {
  return name_space.empty() ? name : fmt::format("{}__{}", name_space, name);
}

// Its grammar is shown, and not enforced.
Tool ReadCustomTool(const Field& tool, std::string name, std::string description) {
  static const boost::json::value function = boost::json::parse(R"({"parameters": {"type": "object",
      "properties": {"input": {"type": "string"}}, "required": ["input"]}})");
  description += "\nPass its whole text as the string `input`.";
  if (const auto format = tool.Find("format"); format && format->Find("definition")) {
    description +=
        fmt::format(" That text follows this {} grammar:\n{}", ReadContentOf(*format, "syntax"),
                    ReadContentOf(*format, "definition"));
  }
  return ReadTool(Field(function), "parameters", std::move(name), description);
}

ChosenTool ChosenByItem(const Field& item) { return {ReadFlatName(item), item.Require("name")}; }

void ReadResponsesToolChoice(const Field& choice, ToolUse& use) {
  if (!choice.Json().is_object()) return use.ChooseByWord(choice);
  const auto has_name = [](const Field& tool) {
    return tool.Require("type").Json() == "function" || tool.Require("type").Json() == "custom";
  };
  if (has_name(choice)) return use.RequireCallOf(ChosenByItem(choice));
  if (const Field type = choice.Require("type"); type.Json() != "allowed_tools") {
    type.Refuse("is a kind of tool that this server cannot run");
  }
  std::vector<ChosenTool> tools;
  for (const Field& tool : choice.Require("tools").Items(kMaxTools)) {
    if (has_name(tool)) tools.push_back(ChosenByItem(tool));
  }
  use.Restrict(tools);
  use.ChooseByWord(choice.Require("mode"));
}

}  // namespace

std::string ReadFlatName(const Field& item) {
  return FlatName(item.FindString("namespace", kMaxNameBytes).value_or(""), ReadToolName(item));
}

ResponsesTools::ResponsesTools(const Field& body) : body_(body) {
  use_.parallel = body.BoolOr("parallel_tool_calls", true);
  Offer(body);
}

std::string ResponsesTools::Announce(const Field& item) {
  std::string announcement;
  Add(item, &announcement);
  return announcement;
}

void ResponsesTools::Add(const Field& holder, std::string* announcement) {
  const std::vector<Field> tools = holder.ItemsOf("tools", kMaxTools);
  can_load_ |= std::ranges::count(tools, ClientTool::Kind::kToolSearch, KindOfTool) > 0;
  for (const Field& tool : tools) {
    const bool is_group = tool.Require("type").Json() == "namespace";
    const std::string name_space = is_group ? ReadToolName(tool) : "";
    std::string preface = is_group ? ReadContentOf(tool, "description") : "";
    for (const Field& member : is_group ? tool.ItemsOf("tools", kMaxTools) : std::vector{tool}) {
      AddOne(member, name_space, preface, announcement);
    }
  }
}

// The first of a namespace that is shown takes its description, the `preface`.
void ResponsesTools::AddOne(const Field& field, const std::string& name_space, std::string& preface,
                            std::string* announcement) {
  using enum ClientTool::Kind;
  const std::optional<ClientTool::Kind> kind = KindOfTool(field);
  if (!kind) return;
  const std::string name = kind == kToolSearch ? std::string(kToolSearchName) : ReadToolName(field);
  const std::string flat_name = FlatName(name_space, name);
  clients_[flat_name] = {*kind, name, name_space};
  const bool is_shown =
      announcement != nullptr || !can_load_ || !field.BoolOr("defer_loading", false);
  std::string description = ReadContentOf(field, "description");
  if (is_shown && !preface.empty()) description.insert(0, std::exchange(preface, {}) + "\n");
  Tool tool = kind == kCustom ? ReadCustomTool(field, flat_name, description)
                              : ReadTool(field, "parameters", flat_name, description);
  if (announcement == nullptr && is_shown) return use_.Offer(std::move(tool), field);
  use_.Allow(std::move(tool.schema), field);
  if (announcement == nullptr) return;
  announcement->append(announcement->empty() ? "" : "\n") += AnnounceTool(DescribeTool(tool.offer));
}

ToolUse ResponsesTools::Finish(const RequestDefaults& defaults) {
  if (const auto choice = body_.Find("tool_choice")) ReadResponsesToolChoice(*choice, use_);
  use_.Settle(defaults);
  return std::move(use_);
}

}  // namespace outrider
