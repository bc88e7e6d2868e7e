// Reads the requests of OpenAI's /v1/responses.
#include <fmt/core.h>

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include "server/api/dialects/dialect.h"
#include "server/api/dialects/responses/responses_tools.h"
#include "server/api/dialects/responses/responses_writer.h"
#include "server/api/request/request_limits.h"
#include "server/api/request/unsupported_fields.h"
#include "server/text/json.h"

namespace outrider {
namespace {

namespace json = boost::json;

constexpr std::string_view kStoresNothing =
    "cannot be used, since this server stores nothing: send the whole conversation as input";

void RefuseWhatNeedsStorage(const Field& body) {
  for (const char* key : {"previous_response_id", "conversation", "prompt"}) {
    if (const std::optional<Field> field = body.Find(key)) field->Refuse(kStoresNothing);
  }
  if (body.BoolOr("background", false)) {
    body.Require("background").Refuse("cannot be used, since this server stores nothing");
  }
}

void RefuseLogprobs(const Field& body) {
  constexpr std::string_view kComplaint = "asks for logprobs, which only /v1/chat/completions has";
  if (body.FindInt("top_logprobs", 0) > 0) body.Require("top_logprobs").Refuse(kComplaint);
  for (const Field& item : body.ItemsOf("include", kMaxMessages)) {
    if (item.Json() == "message.output_text.logprobs") item.Refuse(kComplaint);
  }
}

void ReadMessageItem(const Field& item, MessageList& messages) {
  const Field role = item.Require("role");
  const std::string name = role.String();
  if (name != "user" && name != "assistant" && name != "system" && name != "developer") {
    role.Refuse(R"(must be "user", "assistant", "system" or "developer")");
  }
  messages.AddText(name, ReadContent(item.Require("content")));
}

// Codex passes plain text as encrypted content to any server but OpenAI's.
std::string ReadAgentsMessage(const Field& item) {
  std::string text;
  for (const Field& part : item.Require("content").Items(kMaxMessages)) {
    const std::optional<Field> plain = part.Find("encrypted_content");
    text += plain ? plain->String() : ReadTextPart(part);
  }
  return text;
}

void ReadInputItem(const Field& item, ResponsesTools& tools, MessageList& messages) {
  const char* implied = item.Find("id") && !item.Find("role") ? "item_reference" : "message";
  const std::string type = item.FindString("type", kMaxNameBytes).value_or(implied);
  const auto call_id = [&] { return item.Require("call_id").String(); };
  if (type == "message") {
    ReadMessageItem(item, messages);
  } else if (type == "agent_message") {
    messages.AddText("user", ReadAgentsMessage(item));
  } else if (type == "reasoning") {
    // What is only encrypted is another model's.
    const std::string thought = ReadContentOf(item, "content");
    messages.AddThought(thought.empty() ? ReadContentOf(item, "summary") : thought);
  } else if (type == "function_call") {
    messages.AddCall(call_id(), ReadFlatName(item), ReadArguments(item.Find("arguments")));
  } else if (type == "custom_tool_call") {
    messages.AddCall(call_id(), ReadFlatName(item),
                     json::object{{"input", ReadContentOf(item, "input")}});
  } else if (type == "tool_search_call") {
    messages.AddCall(call_id(), kToolSearchName, ReadArguments(item.Find("arguments")));
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    messages.AddResult(call_id(), ReadContentOf(item, "output"));
  } else if (type == "tool_search_output") {
    messages.AddResult(call_id(), tools.Announce(item));
  } else if (type == "additional_tools") {
    messages.IsAtStart() ? tools.Offer(item) : messages.AddText("system", tools.Announce(item));
  } else if (type == "item_reference") {
    item.Refuse(kStoresNothing);
  } else {
    item.Require("type").Refuse(
        "is a kind of item that this server cannot take: it takes text only, and runs no tools");
  }
}

Conversation ReadInput(const Field& body, ResponsesTools& tools, const TextModel& model) {
  RefuseWhatNeedsStorage(body);
  MessageList messages;
  messages.AddText("system", ReadContentOf(body, "instructions"));
  const Field input = body.Require("input");
  if (input.Json().is_string()) {
    messages.AddText("user", input.String());
  } else {
    for (const Field& item : input.Items(kMaxMessages)) ReadInputItem(item, tools, messages);
  }
  return {.messages = std::move(messages).Finish(input),
          .tools = tools.Finish(model.defaults),
          .field = "input"};
}

// The members by which a response repeats its request, as JSON without the braces.
std::string RepeatRequest(const Field& body, const SamplingSettings& defaults) {
  json::object members = {{"instructions", nullptr},
                          {"max_output_tokens", nullptr},
                          {"metadata", json::object()},
                          {"parallel_tool_calls", true},
                          {"previous_response_id", nullptr},
                          {"reasoning", nullptr},
                          {"temperature", defaults.temperature},
                          {"text", json::object{{"format", json::object{{"type", "text"}}}}},
                          {"tool_choice", "auto"},
                          {"tools", json::array()},
                          {"top_p", defaults.top_p}};
  for (auto& member : members) {
    if (const auto given = body.Find(member.key()))
      member.value() = RoundLongIntegers(given->Json());
  }
  members["store"] = false;
  members["truncation"] = "disabled";
  const std::string text = json::serialize(members);
  return text.substr(1, text.size() - 2);
}

DialectRequest ReadResponsesBody(const Field& body, const TextModel& model) {
  RefuseLogprobs(body);
  RefuseMisnamed(body, "max_tokens", "max_output_tokens");
  RefuseMisnamed(body, "max_completion_tokens", "max_output_tokens");
  RefuseMisnamed(body, "response_format", "text");
  ResponsesTools tools(body);
  const std::optional<Field> text = body.Find("text");
  Question question = {.conversation = ReadInput(body, tools, model),
                       .format = text ? text->Find("format") : std::nullopt,
                       .stop = body.Find("stop"),
                       .max_tokens = body.FindLimit("max_output_tokens", 1)};
  return {MakeCompletionRequest(std::move(question), body, model),
          std::bind_front(MakeResponsesWriter, tools.OfTheClient(),
                          RepeatRequest(body, model.defaults.sampling))};
}

}  // namespace

constexpr Dialect kResponsesDialect = {"resp_", ReadResponsesBody, FormatResponsesError};

std::string CountResponsesTokens(const Field& body, const TextModel& model) {
  ResponsesTools tools(body);
  const Prompt prompt =
      ReadChatPrompt(ReadInput(body, tools, model), body, model, PromptLength::kAny);
  return fmt::format(R"({{"object":"response.input_tokens","input_tokens":{}}})",
                     prompt.tokens.size());
}

}  // namespace outrider
