#include "server/api/dialects/openai/messages.h"

#include <boost/json/value.hpp>

#include "server/api/request/conversation.h"
#include "server/api/request/request_limits.h"
#include "server/text/chat/repairs.h"

namespace outrider {
namespace {

namespace json = boost::json;

json::object ReadFunctionCall(const Field& function) {
  json::object members = function.Object();
  members["name"] = function.Require("name").String();
  members["arguments"] = ReadArguments(function.Find("arguments"));
  return members;
}

json::array ReadCalls(const Field& item) {
  json::array calls;
  if (const std::optional<Field> function = item.Find("function_call")) {
    calls.emplace_back(
        json::object{{"type", "function"}, {"function", ReadFunctionCall(*function)}});
  }
  for (const Field& call : item.ItemsOf("tool_calls", kMaxMessages)) {
    json::object& members = calls.emplace_back(call.Object()).as_object();
    if (const std::optional<Field> custom = call.Find("custom"); custom && !call.Find("function")) {
      members.erase("custom");
      members["type"] = "function";
      members["function"] = {
          {"name", custom->Require("name").String()},
          {"arguments", json::object{{"input", ReadContentOf(*custom, "input")}}}};
    } else {
      members["function"] = ReadFunctionCall(call.Require("function"));
    }
  }
  return calls;
}

json::value ReadMessage(const Field& item) {
  if (const auto audio = item.Find("audio")) audio->Refuse("is not supported");
  if (const auto tools = item.Find("tools"); tools && !tools->Array().empty()) {
    tools->Refuse("belongs at the top of the request");
  }
  json::value message = item.Object();
  json::object& members = message.as_object();
  // Templates test whether a key is there.
  for (const char* key :
       {"function_call", "name", "reasoning", "reasoning_content", "refusal", "tool_calls"}) {
    members.erase(key);
  }
  const std::string role = item.Require("role").String();
  members["role"] = role == "function" ? "tool" : role;
  members["content"] = ReadContentOf(item, "content");
  AppendText(message, ReadContentOf(item, "refusal"), "\n");
  if (const std::string name = ReadContentOf(item, "name"); !name.empty() && name != role) {
    members["name"] = name;
  }
  for (const char* key : {"reasoning_content", "reasoning"}) {
    const std::string thought = ReadContentOf(item, key);
    if (thought.empty()) continue;
    if (role != "assistant") item.Require(key).Refuse("is only for the assistant");
    members["reasoning_content"] = thought;
  }
  if (json::array calls = ReadCalls(item); !calls.empty()) members["tool_calls"] = std::move(calls);
  return message;
}

}  // namespace

json::array ReadMessages(const Field& field) {
  json::array messages;
  for (const Field& item : field.Items(kMaxMessages)) messages.push_back(ReadMessage(item));
  if (messages.empty()) field.Refuse("must not be empty");
  SortResults(messages);
  return messages;
}

}  // namespace outrider
