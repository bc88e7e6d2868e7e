#include "server/api/openai/messages.h"

#include <algorithm>
#include <boost/json/value.hpp>
#include <map>

#include "server/api/openai/request_limits.h"
#include "server/text/chat/repairs.h"
#include "server/text/json.h"

namespace outrider {
namespace {

namespace json = boost::json;

// Each type of part that is text, with the member that holds it.
constexpr std::pair<std::string_view, std::string_view> kTextParts[] = {
    {"text", "text"},       {"input_text", "text"},   {"output_text", "text"},
    {"refusal", "refusal"}, {"thinking", "thinking"}, {"tool_reference", "name"}};

std::string ReadPart(const Field& part) {
  if (part.Json().is_string()) return part.String();
  const Field type = part.Require("type");
  for (const auto& [name, member] : kTextParts) {
    if (type.String() == name) return part.Require(member).String();
  }
  type.Refuse("must be \"text\": no other content is supported");
}

std::string TextOrEmpty(const Field& item, std::string_view key) {
  const std::optional<Field> text = item.Find(key);
  return text ? ReadContent(*text) : "";
}

// Templates want an object, where clients send text. Text that is none, such as that of a call that
// was cut off, stays in every later request, so it must not be refused.
json::value ReadArguments(const std::optional<Field>& field) {
  if (!field || field->Json() == "" || field->Json() == "null") return json::object();
  const json::value& given = field->Json();
  json::value parsed =
      given.is_string() ? ParseJsonOrNull(given.get_string(), {kMaxJsonDepth, true}) : given;
  if (parsed.is_object() && IfLongInteger(parsed) == nullptr) return parsed;
  json::object holder;
  holder["invalid_arguments"] = given;
  return holder;
}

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
  const std::optional<Field> given = item.Find("tool_calls");
  for (const Field& call : given ? given->Items(kMaxMessages) : std::vector<Field>()) {
    json::object& members = calls.emplace_back(call.Object()).as_object();
    if (const std::optional<Field> custom = call.Find("custom"); custom && !call.Find("function")) {
      members.erase("custom");
      members["type"] = "function";
      members["function"] = {{"name", custom->Require("name").String()},
                             {"arguments", json::object{{"input", TextOrEmpty(*custom, "input")}}}};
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
  members["content"] = TextOrEmpty(item, "content");
  AppendText(message, TextOrEmpty(item, "refusal"), "\n");
  if (const std::string name = TextOrEmpty(item, "name"); !name.empty() && name != role) {
    members["name"] = name;
  }
  for (const char* key : {"reasoning_content", "reasoning"}) {
    const std::string thought = TextOrEmpty(item, key);
    if (thought.empty()) continue;
    if (role != "assistant") item.Require(key).Refuse("is only for the assistant");
    members["reasoning_content"] = thought;
  }
  if (json::array calls = ReadCalls(item); !calls.empty()) members["tool_calls"] = std::move(calls);
  return message;
}

std::string_view IdOf(const json::value& holder, std::string_view key) {
  const json::value* id = holder.as_object().if_contains(key);
  return id != nullptr && id->is_string() ? std::string_view(id->get_string()) : "";
}

// Most templates write no ids, so a model can match results with calls only by their order.
void SortResults(json::array& messages) {
  const auto is_result = [](const json::value& message) { return message.at("role") == "tool"; };
  for (auto turn = messages.begin(); turn != messages.end(); ++turn) {
    const json::value* calls = turn->as_object().if_contains("tool_calls");
    if (calls == nullptr) continue;
    std::map<std::string_view, size_t> places;
    for (const json::value& call : calls->as_array())
      places.emplace(IdOf(call, "id"), places.size());
    const auto place = [&](const json::value& result) {
      const auto found = places.find(IdOf(result, "tool_call_id"));
      return found != places.end() ? found->second : places.size();
    };
    std::ranges::stable_sort(turn + 1, std::find_if_not(turn + 1, messages.end(), is_result), {},
                             place);
  }
}

}  // namespace

std::string ReadContent(const Field& content, std::string_view between_parts) {
  if (content.Json().is_string()) return content.String();
  if (!content.Json().is_array()) content.Refuse("must be a string or an array of text parts");
  std::string text;
  std::string_view separator;
  for (const Field& part : content.Items(kMaxMessages)) {
    text.append(std::exchange(separator, between_parts)).append(ReadPart(part));
  }
  return text;
}

json::array ReadMessages(const Field& field) {
  json::array messages;
  for (const Field& item : field.Items(kMaxMessages)) messages.push_back(ReadMessage(item));
  if (messages.empty()) field.Refuse("must not be empty");
  SortResults(messages);
  return messages;
}

}  // namespace outrider
