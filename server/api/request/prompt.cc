#include "server/api/request/prompt.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/trim.hpp>
#include <boost/json/value.hpp>

#include "core/engine/prediction.h"
#include "server/api/request/api_error.h"
#include "server/api/request/request_limits.h"
#include "server/text/chat/chat.h"

namespace outrider {
namespace {

namespace json = boost::json;

// The Responses API has it as `reasoning.effort`, and Anthropic's as `output_config.effort`.
std::optional<std::string> ReadEffort(const Field& body) {
  std::optional<Field> field = body.Find("reasoning_effort");
  for (const auto& parent : {body.Find("reasoning"), body.Find("output_config")}) {
    if (!field && parent && parent->Json().is_object()) field = parent->Find("effort");
  }
  if (!field) return std::nullopt;
  if (std::ranges::count(kEfforts, field->String()) == 0) {
    field->Refuse(fmt::format("must be one of {}", fmt::join(kEfforts, ", ")));
  }
  return field->String();
}

// Nothing, unless the request says so in one of the ways that servers know.
std::optional<bool> ReadWhetherToThink(const Field& body) {
  for (const auto& parent : {body.Find("chat_template_kwargs"), std::optional(body)}) {
    if (parent && parent->Find("enable_thinking")) return parent->BoolOr("enable_thinking", true);
  }
  if (const auto thinking = body.Find("thinking"); thinking && thinking->Json().is_object()) {
    const std::optional<std::string> type = thinking->FindString("type", kMaxNameBytes);
    return type != "disabled" && type != "between_tools";
  }
  if (const std::optional<std::string> effort = ReadEffort(body)) return *effort != "none";
  return std::nullopt;
}

json::object ReadTemplateVariables(const Field& body, const TextModel& model) {
  json::object variables = model.defaults.template_variables;
  if (const std::optional<bool> thinks = ReadWhetherToThink(body)) {
    variables["enable_thinking"] = *thinks;
  }
  if (const std::optional<Field> extras = body.Find("chat_template_kwargs")) {
    for (const std::string_view key :
         {"messages", "add_generation_prompt", "continue_final_message", "chat_template"}) {
      if (const auto field = extras->Find(key)) field->Refuse("belongs at the top of the request");
    }
    for (const auto& [key, value] : extras->Object()) {
      if (!value.is_null()) variables[key] = value;
    }
  }
  if (const auto effort = ReadEffort(body)) {
    const auto& substitutes = model.style.effort_substitutes;
    variables["reasoning_effort"] =
        substitutes.contains(*effort) ? substitutes.at(*effort) : *effort;
  }
  if (const std::optional<Field> documents = body.Find("documents")) {
    variables["documents"] = documents->Array();
  }
  return variables;
}

// Only the template knows what closes a message, so the text is cut at a mark after the content.
std::string RenderOpenEnded(const ChatTemplate& chat_template, json::object variables) {
  constexpr std::string_view kMark = "OUTRIDER0CONTINUES0HERE";
  json::value& content = variables["messages"].as_array().back().at("content");
  (content.is_array() ? content.at(0).at("text") : content).as_string().append(kMark).append(" ");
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
Thinking ThinkingAfter(std::string_view prompt, std::string_view continued,
                       const ChatStyle& style) {
  if (style.thinking == Thinking::kNone) return Thinking::kNone;
  const ThoughtForm& form = *style.thought_form;
  if (EndsWith(prompt, form.opening)) return Thinking::kBegun;
  if (EndsWith(prompt, form.BeforeContent()) || Contains(continued, form.end))
    return Thinking::kNone;
  if (continued.empty()) return style.thinking;
  return Contains(continued, form.begin) ? Thinking::kBegun : Thinking::kNone;
}

std::string RenderChat(Chat chat, bool continues, const std::string& field,
                       const TextModel& model) {
  try {
    json::object variables = FitChat(std::move(chat), *model.chat_template, model.style);
    return continues ? RenderOpenEnded(*model.chat_template, std::move(variables))
                     : model.chat_template->Render(variables);
  } catch (const ApiError&) {
    throw;
  } catch (const Error& error) {
    throw ApiError(400, error.what(), field);
  }
}

// For a template that has no switch, with a model that always thinks.
void EndThinking(std::string& prompt, const ChatStyle& style) {
  const ThoughtForm& form = *style.thought_form;
  if (!EndsWith(prompt, form.opening)) {
    const bool always_thinks = style.thinking == Thinking::kBegun || form.HasHeaders();
    if (!always_thinks || EndsWith(prompt, form.BeforeContent())) return;
    prompt += form.opening;
  }
  prompt += form.closing;
}

[[noreturn]] void RefuseAsTooLong(const std::string& tokens, int context) {
  throw ApiError(
      400,
      fmt::format("prompt is too long: {} tokens > {} maximum, since an answer needs room "
                  "and this model's maximum context length is {} tokens",
                  tokens, context - 1, context),
      "prompt", ApiError::Cause::kContextIsFull);
}

std::vector<TokenId> EncodePrompt(std::string_view text, bool add_special_tokens,
                                  const TextModel& model, PromptLength length) {
  if (length == PromptLength::kAny) return model.tokenizer.Encode(text, add_special_tokens);
  // So far above the context that it cannot matter where the text was cut. One that is quick to
  // count, or only a little too long, gets its exact count, by which clients shorten it.
  const size_t most = std::max<size_t>(model.context + model.context / 8, 32768);
  std::vector<TokenId> tokens = model.tokenizer.EncodeBeginning(text, add_special_tokens, most);
  if (tokens.size() <= most) return tokens;
  RefuseAsTooLong(fmt::format("over {}", most), model.context);
}

Prompt ReadCompletionPrompt(const Field& prompt, const TextModel& model, bool add_special_tokens,
                            PromptLength length) {
  if (prompt.Json().is_array()) return {ReadTokenIds(prompt, model)};
  if (!prompt.Json().is_string()) prompt.Refuse("must be a string or an array of token ids");
  std::string text = prompt.String();
  std::vector<TokenId> tokens = EncodePrompt(text, add_special_tokens, model, length);
  // As at OpenAI, the model then begins a new document.
  if (tokens.empty() && !model.end_tokens.empty()) tokens = {model.end_tokens.front()};
  const bool thinks =
      model.style.thinking != Thinking::kNone && EndsWith(text, model.style.thought_form->opening);
  return {std::move(tokens), std::move(text), thinks ? Thinking::kBegun : Thinking::kNone};
}

}  // namespace

Prompt ReadChatPrompt(Conversation conversation, const Field& body, const TextModel& model,
                      PromptLength length) {
  if (!model.chat_template) {
    throw ApiError(400, "this model has no chat template: pass one with --chat-template FILE");
  }
  Chat chat = {std::move(conversation.messages), std::move(conversation.tools.offered),
               ReadTemplateVariables(body, model)};
  const bool continues = body.BoolOr("continue_final_message", conversation.continues);
  const bool opens_turn = body.BoolOr("add_generation_prompt", !continues);
  if (continues && opens_turn) {
    throw ApiError(400, "continue_final_message cannot go with add_generation_prompt",
                   "continue_final_message");
  }
  chat.variables["add_generation_prompt"] = opens_turn;

  const json::value& last = chat.messages.back();
  const bool same_speaker = continues || last.at("role") == "assistant";
  std::string echo = same_speaker ? std::string(last.at("content").as_string()) : "";
  const json::value* thinks = chat.variables.if_contains("enable_thinking");
  const bool skips_thinking = opens_turn && thinks != nullptr && *thinks == false;
  std::string text = RenderChat(std::move(chat), continues, conversation.field, model);
  if (skips_thinking) EndThinking(text, model.style);
  const Thinking thinking = ThinkingAfter(text, continues ? echo : "", model.style);
  // A template writes its own BOS.
  return {EncodePrompt(text, body.BoolOr("add_special_tokens", false), model, length),
          std::move(echo), thinking};
}

std::vector<Prompt> ReadCompletionPrompts(const Field& body, const TextModel& model,
                                          PromptLength length) {
  const Field field = body.Require("prompt");
  const bool add_special_tokens = body.BoolOr("add_special_tokens", true);
  const json::array* items = field.Json().if_array();
  const bool batch = items != nullptr && !items->empty() && !items->front().is_number();
  std::vector<Prompt> prompts;
  for (const Field& prompt : batch ? field.Items(kMaxChoices) : std::vector{field}) {
    prompts.push_back(ReadCompletionPrompt(prompt, model, add_special_tokens, length));
  }
  return prompts;
}

void RequireRoomForAnswer(const Prompt& prompt, const TextModel& model) {
  if (std::ssize(prompt.tokens) < model.context) return;
  RefuseAsTooLong(std::to_string(prompt.tokens.size()), model.context);
}

std::shared_ptr<const Prediction> ReadPrediction(const Field& body, const TextModel& model) {
  const std::optional<Field> field = body.Find("prediction");
  if (!field) return {};
  if (const auto type = field->Find("type"); type && type->Json() != "content") {
    type->Refuse(R"(must be "content")");
  }
  std::vector<TokenId> tokens = model.tokenizer.EncodeBeginning(
      ReadContent(field->Require("content"), ""), /*add_special_tokens=*/false, model.context);
  if (std::ssize(tokens) > model.context) tokens.resize(model.context);
  tokens.shrink_to_fit();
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
