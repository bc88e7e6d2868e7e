#include "server/api/request/conversation.h"

#include <algorithm>
#include <boost/json/value.hpp>
#include <map>

#include "server/api/request/request_limits.h"
#include "server/text/chat/repairs.h"
#include "server/text/json.h"

namespace outrider {
namespace {

namespace json = boost::json;

// Each type of part that is text, with the member that holds it.
constexpr std::pair<std::string_view, std::string_view> kTextParts[] = {
    {"text", "text"},           {"input_text", "text"},    {"output_text", "text"},
    {"reasoning_text", "text"}, {"summary_text", "text"},  {"refusal", "refusal"},
    {"thinking", "thinking"},   {"tool_reference", "name"}};

std::string_view IdOf(const json::value& holder, std::string_view key) {
  const json::value* id = holder.as_object().if_contains(key);
  return id != nullptr && id->is_string() ? std::string_view(id->get_string()) : "";
}

}  // namespace

json::object& MessageList::Begin(std::string_view role) {
  at_start_ &= role == "system" || role == "developer";
  return messages_.emplace_back(json::object{{"role", role}, {"content", ""}}).as_object();
}

json::object& MessageList::AssistantsTurn() {
  const bool has_begun = !messages_.empty() && messages_.back().at("role") == "assistant";
  return has_begun ? messages_.back().as_object() : Begin("assistant");
}

void MessageList::AddText(std::string_view role, std::string_view text) {
  if (role == "assistant") {
    AssistantsTurn();
    // Our own text after a call brings its newline.
    AppendText(messages_.back(), text, text.starts_with('\n') ? "" : "\n");
  } else if (role == "user" || !text.empty()) {
    Begin(role)["content"] = text;
  }
}

void MessageList::AddThought(std::string_view text) {
  if (text.empty()) return;
  json::object* turn = &AssistantsTurn();
  if (turn->contains("tool_calls") || turn->at("content") != "") turn = &Begin("assistant");
  const auto [thought, is_first] = turn->emplace("reasoning_content", text);
  if (!is_first) thought->value().as_string().append("\n").append(text);
}

void MessageList::AddCall(std::string_view id, std::string_view name, json::value arguments) {
  json::object function = {{"name", name}};
  function["arguments"] = std::move(arguments);
  json::object call = {{"id", id}, {"type", "function"}};
  call["function"] = std::move(function);
  json::value& calls = AssistantsTurn().emplace("tool_calls", json::array()).first->value();
  calls.as_array().emplace_back(std::move(call));
}

void MessageList::AddResult(std::string_view id, std::string_view text) {
  json::object& result = Begin("tool");
  result["content"] = text;
  result["tool_call_id"] = id;
}

json::array MessageList::Finish(const Field& field) && {
  if (messages_.empty()) field.Refuse("must not be empty");
  SortResults(messages_);
  return std::move(messages_);
}

std::string ReadContent(const Field& content, std::string_view between_parts) {
  if (content.Json().is_string()) return content.String();
  if (!content.Json().is_array()) content.Refuse("must be a string or an array of text parts");
  std::string text;
  std::string_view separator;
  for (const Field& part : content.Items(kMaxMessages)) {
    text.append(std::exchange(separator, between_parts)).append(ReadTextPart(part));
  }
  return text;
}

std::string ReadContentOf(const Field& holder, std::string_view key) {
  const std::optional<Field> text = holder.Find(key);
  return text ? ReadContent(*text) : "";
}

std::string ReadTextPart(const Field& part) {
  if (part.Json().is_string()) return part.String();
  const Field type = part.Require("type");
  for (const auto& [name, member] : kTextParts) {
    if (type.String() == name) return part.Require(member).String();
  }
  RefuseAsNotText(type);
}

void RefuseAsNotText(const Field& type) {
  type.Refuse("is not supported: this server takes text only");
}

json::value ReadArguments(const std::optional<Field>& field) {
  if (!field || field->Json() == "" || field->Json() == "null") return json::object();
  const json::value& given = field->Json();
  json::value parsed =
      given.is_string() ? ParseJsonOrNull(given.get_string(), {kMaxJsonDepth, true}) : given;
  if (parsed.is_object() && IfLongInteger(parsed) == nullptr) return parsed;
  json::object holder;
  holder[kInvalidArgumentsKey] = given;
  return holder;
}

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

}  // namespace outrider
