#include "server/api/openai/prompt.h"

#include <fmt/core.h>

#include <boost/algorithm/string/trim.hpp>
#include <boost/json/parse.hpp>

#include "core/engine/prediction.h"
#include "server/api/openai/api_error.h"
#include "server/api/openai/request_limits.h"
#include "server/api/openai/tool_fields.h"
#include "server/api/openai/tools_as_text.h"

namespace outrider {
namespace {

namespace json = boost::json;

std::string ReadContent(const Field& content, std::string_view between_parts = "\n") {
  if (content.Json().is_string()) return content.String();
  if (!content.Json().is_array()) content.Refuse("must be a string or an array of text parts");
  std::string text;
  std::string_view separator;
  for (const Field& part : content.Items(kMaxMessages)) {
    text.append(separator);
    separator = between_parts;
    if (part.Json().is_string()) {
      text.append(part.String());
      continue;
    }
    const Field type = part.Require("type");
    if (type.String() != "text") type.Refuse("must be \"text\": no other content is supported");
    text.append(part.Require("text").String());
  }
  return text;
}

// Templates test whether the key is there, and want arguments as an object, where clients send
// text.
void ReadToolCalls(const Field& item, json::object& message) {
  const std::optional<Field> calls = item.Find("tool_calls");
  if (!calls || calls->Array().empty()) {
    message.erase("tool_calls");
    return;
  }
  json::value* call = message["tool_calls"].as_array().data();
  for (const Field& given : calls->Items(kMaxMessages)) {
    given.Require("function").Require("name").String();
    const std::optional<Field> arguments = given.Require("function").Find("arguments");
    json::value& parsed = (call++)->as_object()["function"].as_object()["arguments"];
    if (!arguments || arguments->Json() == "") {
      parsed = json::object();
    } else if (arguments->Json().is_string()) {
      boost::system::error_code error;
      parsed = json::parse(arguments->String(), error);
      if (error) arguments->Refuse("is not valid JSON: " + error.message());
    }
  }
}

// Other members reach the template as they are.
json::array ReadMessages(const Field& field) {
  json::array messages;
  for (const Field& item : field.Items(kMaxMessages)) {
    json::object message = item.Object();
    message["role"] = item.Require("role").String();
    // An assistant's turn may hold only tool calls.
    const bool silent = message["role"] == "assistant" && !item.Find("content");
    message["content"] = silent ? "" : ReadContent(item.Require("content"));
    ReadToolCalls(item, message);
    messages.emplace_back(std::move(message));
  }
  if (messages.empty()) field.Refuse("must not be empty");
  return messages;
}

json::object ReadTemplateVariables(const Field& body, const TextModel& model) {
  json::object variables = model.defaults.template_variables;
  if (const std::optional<Field> extras = body.Find("chat_template_kwargs")) {
    for (const std::string_view key :
         {"messages", "add_generation_prompt", "continue_final_message"}) {
      if (const auto field = extras->Find(key)) field->Refuse("belongs at the top of the request");
    }
    for (const auto& member : extras->Object()) variables[member.key()] = member.value();
  }
  if (const std::optional<Field> documents = body.Find("documents")) {
    variables["documents"] = documents->Array();
  }
  json::array messages = ReadMessages(body.Require("messages"));
  const json::array tools = body.Find("tools") ? body.Require("tools").Array() : json::array();
  if (!model.style.template_has_tools) {
    messages = WithToolsAsText(messages, tools, model.style.call_form);
  } else if (!tools.empty()) {
    variables["tools"] = tools;
  }
  variables["messages"] = std::move(messages);
  return variables;
}

json::object& LastMessage(json::object& variables) {
  return variables["messages"].as_array().back().as_object();
}

// Only the template knows what closes a message, so the text is cut at a mark after the content.
std::string RenderOpenEnded(const ChatTemplate& chat_template, json::object variables) {
  constexpr std::string_view kMark = "OUTRIDER0CONTINUES0HERE";
  LastMessage(variables)["content"].as_string().append(kMark).append(" ");
  std::string text = chat_template.Render(variables);
  const size_t mark = text.rfind(kMark);
  if (mark == std::string::npos) {
    throw ApiError(400,
                   "continue_final_message cannot be used: the chat template does not write the "
                   "last message as it is",
                   "continue_final_message");
  }
  const bool template_trims = !std::string_view(text).substr(mark + kMark.size()).starts_with(' ');
  text.resize(mark);
  if (template_trims) boost::trim_right(text);
  return text;
}

// A template may begin the thinking, or end it at once. Only the prompt's end is looked at, since
// a user's text may hold the markers too.
Thinking ThinkingAfter(std::string_view prompt, std::string_view continued, Thinking usual) {
  if (usual == Thinking::kNone) return usual;
  prompt = prompt.substr(0, prompt.find_last_not_of(kSpaces) + 1);
  if (prompt.ends_with(kThinkBegin)) return Thinking::kBegun;
  if (prompt.ends_with(kThinkEnd) || continued.find(kThinkEnd) != std::string::npos)
    return Thinking::kNone;
  if (continued.empty()) return usual;
  return continued.find(kThinkBegin) != std::string::npos ? Thinking::kBegun : Thinking::kNone;
}

Prompt ReadCompletionPrompt(const Field& prompt, const TextModel& model, bool add_special_tokens) {
  if (prompt.Json().is_array()) return {ReadTokenIds(prompt, model)};
  if (!prompt.Json().is_string()) prompt.Refuse("must be a string or an array of token ids");
  std::string text = prompt.String();
  std::vector<TokenId> tokens = model.tokenizer.Encode(text, add_special_tokens);
  return {std::move(tokens), std::move(text)};
}

}  // namespace

Prompt ReadChatPrompt(const Field& body, const TextModel& model) {
  if (!model.chat_template) {
    throw ApiError(400, "this model has no chat template: pass one with --chat-template FILE");
  }
  json::object variables = ReadTemplateVariables(body, model);
  const bool continues = body.BoolOr("continue_final_message", false);
  const bool opens_turn = body.BoolOr("add_generation_prompt", !continues);
  if (continues && opens_turn) {
    body.Require("continue_final_message").Refuse("cannot go with add_generation_prompt");
  }
  variables["add_generation_prompt"] = opens_turn;

  json::object& last = LastMessage(variables);
  const bool same_speaker = continues || last["role"] == "assistant";
  std::string echo = same_speaker ? std::string(last["content"].as_string()) : "";
  const std::string text = continues ? RenderOpenEnded(*model.chat_template, std::move(variables))
                                     : model.chat_template->Render(variables);
  const Thinking thinking = ThinkingAfter(text, continues ? echo : "", model.style.thinking);
  // A template writes its own BOS.
  return {model.tokenizer.Encode(text, body.BoolOr("add_special_tokens", false)), std::move(echo),
          thinking};
}

std::vector<Prompt> ReadCompletionPrompts(const Field& body, const TextModel& model) {
  const Field field = body.Require("prompt");
  const bool add_special_tokens = body.BoolOr("add_special_tokens", true);
  const json::array* items = field.Json().if_array();
  const bool batch = items != nullptr && !items->empty() && !items->front().is_number();
  std::vector<Prompt> prompts;
  for (const Field& prompt : batch ? field.Items(kMaxChoices) : std::vector{field}) {
    prompts.push_back(ReadCompletionPrompt(prompt, model, add_special_tokens));
  }
  return prompts;
}

std::shared_ptr<const Prediction> ReadPrediction(const Field& body, const TextModel& model) {
  const std::optional<Field> field = body.Find("prediction");
  if (!field) return {};
  if (const auto type = field->Find("type"); type && type->Json() != "content") {
    type->Refuse(R"(must be "content")");
  }
  std::vector<TokenId> tokens = model.tokenizer.Encode(ReadContent(field->Require("content"), ""),
                                                       /*add_special_tokens=*/false);
  if (std::ssize(tokens) > model.context) tokens.resize(model.context);
  return std::make_shared<Prediction>(std::move(tokens));
}

std::vector<TokenId> ReadTokenIds(const Field& field, const TextModel& model) {
  std::vector<TokenId> tokens;
  tokens.reserve(field.Array().size());
  for (const json::value& item : field.Array()) {
    // Without a Field for each, since there may be millions.
    const int64_t* id = item.if_int64();
    const bool plain = id != nullptr && *id >= 0 && *id < model.vocabulary;
    tokens.push_back(plain ? static_cast<TokenId>(*id)
                           : field.At(tokens.size()).Int(0, model.vocabulary - 1));
  }
  return tokens;
}

}  // namespace outrider
