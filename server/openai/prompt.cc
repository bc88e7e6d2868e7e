#include "server/openai/prompt.h"

#include <fmt/core.h>

#include <boost/json/value.hpp>

#include "server/openai/api_error.h"

namespace outrider {
namespace {

namespace json = boost::json;

std::string ReadContent(const Field& content) {
  if (content.Json().is_string()) return content.String();
  if (!content.Json().is_array()) content.Refuse("must be a string or an array of text parts");
  std::string text;
  std::string_view separator;
  for (const Field& part : content.Items()) {
    const Field type = part.Require("type");
    if (type.String() != "text") type.Refuse("must be \"text\": no other content is supported");
    text.append(separator).append(part.Require("text").String());
    separator = "\n";
  }
  return text;
}

// Members other than the content reach the template as they are.
json::array ReadMessages(const Field& field) {
  json::array messages;
  for (const Field& item : field.Items()) {
    json::object message = item.Object();
    message["role"] = item.Require("role").String();
    // An assistant's turn may hold only tool calls.
    const bool silent = message["role"] == "assistant" && !item.Find("content");
    message["content"] = silent ? "" : ReadContent(item.Require("content"));
    messages.emplace_back(std::move(message));
  }
  if (messages.empty()) field.Refuse("must not be empty");
  return messages;
}

json::object ReadTemplateVariables(const Field& body) {
  json::object variables;
  if (const std::optional<Field> extras = body.Find("chat_template_kwargs")) {
    for (const std::string_view key : {"messages", "add_generation_prompt"}) {
      if (const auto field = extras->Find(key)) field->Refuse("belongs at the top of the request");
    }
    variables = extras->Object();
  }
  variables["messages"] = ReadMessages(body.Require("messages"));
  variables["add_generation_prompt"] = body.BoolOr("add_generation_prompt", true);
  return variables;
}

// A batch of one prompt stands for that prompt.
Field Unbatch(const Field& prompt) {
  const json::array* items = prompt.Json().if_array();
  if (items == nullptr || items->empty() || items->front().is_number()) return prompt;
  if (items->size() > 1) prompt.Refuse("is a batch, which is not supported: send each one alone");
  return prompt.Items().front();
}

}  // namespace

std::vector<TokenId> ReadChatPrompt(const Field& body, const TextModel& model) {
  if (!model.chat_template) {
    throw ApiError(400, "this model has no chat template: pass one with --chat-template FILE");
  }
  const std::string text = model.chat_template->Render(ReadTemplateVariables(body));
  // A template writes its own BOS.
  return model.tokenizer.Encode(text, body.BoolOr("add_special_tokens", false));
}

std::vector<TokenId> ReadCompletionPrompt(const Field& body, const TextModel& model) {
  const Field prompt = Unbatch(body.Require("prompt"));
  if (prompt.Json().is_array()) return ReadTokenIds(prompt, model);
  if (!prompt.Json().is_string()) prompt.Refuse("must be a string or an array of token ids");
  return model.tokenizer.Encode(prompt.String(), body.BoolOr("add_special_tokens", true));
}

std::vector<TokenId> ReadTokenIds(const Field& field, const TextModel& model) {
  std::vector<TokenId> tokens;
  for (const Field& item : field.Items()) {
    tokens.push_back(item.Int(0));
    if (tokens.back() >= model.vocabulary) {
      item.Refuse(
          fmt::format("is {}, but token ids end at {}", tokens.back(), model.vocabulary - 1));
    }
  }
  return tokens;
}

}  // namespace outrider
