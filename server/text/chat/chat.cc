#include "server/text/chat/chat.h"

#include <fmt/core.h>

#include <bitset>
#include <boost/json/value.hpp>
#include <optional>

#include "outrider/error.h"
#include "server/text/answer/message_parser.h"
#include "server/text/chat/marked_chat.h"
#include "server/text/chat/repairs.h"
#include "server/text/chat/tools_as_text.h"

namespace outrider {
namespace {

namespace json = boost::json;

// From the one that changes a prompt most, but for the first, which may make others necessary.
enum Repair : size_t {
  kNoEmptyAnswers,
  kToolsAsText,
  kSystemAsUser,
  kAlternatingTurns,
  kOneCallInATurn,
  kTextApartFromCalls,
  kLaterSystemAsText,
  kSystemAfterResultAsText,
  kOneSystemMessage,
  kNamesAsText,
  kDefaultsAsText,
  kRepairCount
};
using Repairs = std::bitset<kRepairCount>;

json::array WithoutTextBesideCalls(json::array messages, const ChatStyle& style) {
  if (style.template_reads_thinking && style.thought_form->HasHeaders()) {
    messages = WithTextInThinking(
        std::move(messages), fmt::format("{}{}", harmony::kNextMessage, harmony::kPreambleHeader));
  }
  return WithTextApartFromCalls(std::move(messages), style.template_ties_thoughts_to_calls);
}

json::object Repaired(Chat chat, Repairs repairs, const ChatStyle& style) {
  json::array& messages = chat.messages;
  const auto apply = [&](Repair repair, json::array (*function)(json::array)) {
    if (repairs[repair]) messages = function(std::move(messages));
  };
  apply(kNoEmptyAnswers, WithoutEmptyAnswers);
  apply(kNamesAsText, WithNamesAsText);
  if (!style.template_has_later_system) repairs.set(kLaterSystemAsText);
  apply(kLaterSystemAsText, WithLaterSystemAsText);
  apply(kSystemAfterResultAsText, WithSystemAfterResultAsText);
  apply(kOneSystemMessage, WithOneSystemMessage);
  if (repairs[kToolsAsText] || !style.template_has_tools) {
    messages = WithToolsAsText(messages, chat.tools, *style.call_form);
    // Each result is now the user's last message, so the offer would move at every turn.
    if (style.template_moves_system && !chat.tools.empty()) repairs.set(kSystemAsUser);
  } else {
    if (style.template_drops_calls) {
      messages = WithCallsAsText(std::move(messages), *style.call_form);
    }
    if (repairs[kDefaultsAsText]) chat.tools = WithDefaultsAsText(std::move(chat.tools));
    if (!chat.tools.empty()) chat.variables["tools"] = std::move(chat.tools);
  }
  if (repairs[kTextApartFromCalls] || style.template_moves_text) {
    messages = WithoutTextBesideCalls(std::move(messages), style);
  }
  apply(kOneCallInATurn, WithOneCallInATurn);
  apply(kSystemAsUser, WithSystemAsUser);
  apply(kAlternatingTurns, WithAlternatingTurns);
  if (style.template_needs_parts) {
    for (json::value& message : messages) {
      json::object part = {{"type", "text"}, {"text", message.at("content")}};
      message.at("content").emplace_array().emplace_back(std::move(part));
    }
  }
  chat.variables["messages"] = std::move(messages);
  return std::move(chat.variables);
}

void FitIds(json::object& message, const CallForm& form) {
  const auto fit = [&](json::value* id) {
    if (id != nullptr && id->is_string()) *id = form.FitId(std::string(id->get_string()));
  };
  fit(message.if_contains("tool_call_id"));
  if (!message.contains("tool_calls")) return;
  for (json::value& call : message["tool_calls"].as_array())
    fit(call.as_object().if_contains("id"));
}

// With no reasoning parser, a client sends each thought back at the start of its answer's text.
void MoveThoughtOutOfText(json::object& message) {
  if (message["role"] != "assistant" || message.contains("reasoning_content")) return;
  const std::string_view text = message["content"].as_string();
  if (!Contains(text, kThinkEnd)) return;
  std::string thought;
  std::string answer;
  for (const MessageEvent& event : MessageParser({Thinking::kBegun}).Push(text, TextEnd::kWhole)) {
    (event.kind == MessageEvent::Kind::kReasoning ? thought : answer) += event.text;
  }
  message["content"] = answer;
  if (!thought.empty()) message["reasoning_content"] = thought;
}

// No header can stand within a message.
std::string ThoughtAsText(std::string_view thought, const ThoughtForm& own) {
  const ThoughtForm& form = own.HasHeaders() ? kThinkTags : own;
  return fmt::format("{}{}{}{}", form.label.empty() ? form.begin : form.opening, thought, form.end,
                     std::string(form.newlines_after, '\n'));
}

// No trial can tell these: a template may write any role, and may drop earlier thoughts on purpose.
void UseTheTemplatesWords(Chat& chat, const ChatStyle& style) {
  const json::value* thinks = chat.variables.if_contains("enable_thinking");
  const bool thinks_in_text =
      style.thinking == Thinking::kNone && (thinks == nullptr || *thinks != false);
  if (style.template_needs_descriptions) {
    for (json::value& tool : chat.tools) {
      json::value& description = tool.at("function").as_object()["description"];
      if (description.is_null()) description = "";
    }
  }
  for (json::value& item : chat.messages) {
    json::object& message = item.as_object();
    FitIds(message, *style.call_form);
    if (message["role"] == "developer" && !style.template_has_developer) message["role"] = "system";
    if (thinks_in_text && style.template_doubles_thoughts && style.template_has_reasoning) {
      MoveThoughtOutOfText(message);
    }
    if (!message.contains("reasoning_content")) continue;
    const std::string thought(message["reasoning_content"].as_string());
    if (style.template_has_reasoning) {
      message[style.template_reads_thinking ? "thinking" : "reasoning"] = thought;
    } else {
      message["content"].as_string().insert(0, ThoughtAsText(thought, *style.thought_form));
      message.erase("reasoning_content");
    }
  }
}

// As few as bring all of the chat through.
Repairs FindRepairs(const Chat& chat, const ChatTemplate& chat_template, const ChatStyle& style) {
  const MarkedChat marked(chat);
  std::optional<std::string> missing;
  const auto works = [&](Repairs repairs) {
    try {
      missing = marked.FindMissing(chat_template.Render(Repaired(marked.Get(), repairs, style)));
      return !missing;
    } catch (const Error&) {
      return false;
    }
  };
  Repairs repairs;
  if (works(repairs)) return repairs;
  if (!works(repairs.set())) {
    // The template refuses marks, and has yet to give its word on the real text.
    if (!missing) return {};
    throw Error(*missing + " would not reach the model, since the chat template leaves it out");
  }
  for (size_t repair = 0; repair < kRepairCount; ++repair) {
    if (!works(repairs.reset(repair))) repairs.set(repair);
  }
  return repairs;
}

}  // namespace

json::object FitChat(Chat chat, const ChatTemplate& chat_template, const ChatStyle& style) {
  UseTheTemplatesWords(chat, style);
  const Repairs repairs = FindRepairs(chat, chat_template, style);
  return Repaired(std::move(chat), repairs, style);
}

}  // namespace outrider
