#include "server/text/chat_style.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/json/parse.hpp>
#include <vector>

#include "outrider/config.pb.h"
#include "outrider/error.h"

namespace outrider {
namespace {

constexpr std::string_view kToolsProbe = R"({
  "tools": [{"type": "function", "function": {"name": "probe", "description": "OFFERED",
    "parameters": {"type": "object", "required": ["x"],
                   "properties": {"x": {"type": "integer", "description": "A number."}}}}}],
  "messages": [
    {"role": "user", "content": "Call it."},
    {"role": "assistant", "content": "", "tool_calls": [{"id": "123456789", "type": "function",
      "function": {"name": "probe", "arguments": {"x": 314159}}}]},
    {"role": "tool", "tool_call_id": "123456789", "name": "probe", "content": "Done."}]})";

// Templates keep the thoughts of the last turn, if any.
constexpr std::string_view kReasoningProbe = R"({"messages": [
    {"role": "user", "content": "Why?"},
    {"role": "assistant", "content": "So.", "reasoning": "THOUGHT", "reasoning_content": "THOUGHT"}]})";

constexpr std::string_view kThinkingProbe = R"({"messages": [
    {"role": "user", "content": "Why?"},
    {"role": "assistant", "content": "So.", "thinking": "THOUGHT"}]})";

constexpr std::string_view kUndescribedToolProbe = R"({
  "tools": [{"type": "function", "function": {"name": "probe",
    "parameters": {"type": "object", "properties": {}}}}],
  "messages": [{"role": "user", "content": "ASKED"}]})";

constexpr std::string_view kTextBesideCallProbe = R"({"messages": [
    {"role": "user", "content": "Call it."},
    {"role": "assistant", "content": "SAID", "reasoning": "THOUGHT", "reasoning_content": "THOUGHT",
     "tool_calls": [{"id": "123456789", "type": "function",
                     "function": {"name": "probe", "arguments": {}}}]},
    {"role": "tool", "tool_call_id": "123456789", "name": "probe", "content": "RESULT"}]})";

constexpr std::string_view kThoughtInTextProbe = R"({"messages": [
    {"role": "user", "content": "ASKED"}, {"role": "assistant", "content": "THOUGHT</think>So."}]})";

constexpr std::string_view kLaterSystemProbe = R"({"add_generation_prompt": true, "messages": [
    {"role": "system", "content": "FIRST"}, {"role": "user", "content": "ASKED"},
    {"role": "system", "content": "SECOND"}, {"role": "assistant", "content": "ANSWERED"},
    {"role": "user", "content": "AGAIN"}, {"role": "system", "content": "THIRD"}]})";

constexpr std::string_view kFirstSystemProbe = R"({"messages": [
    {"role": "system", "content": "FIRST"}, {"role": "user", "content": "ASKED"},
    {"role": "assistant", "content": "ANSWERED"}, {"role": "user", "content": "AGAIN"}]})";

constexpr std::string_view kTextProbe = R"({"messages": [{"role": "user", "content": "SAID"}]})";
constexpr std::string_view kPartsProbe =
    R"({"messages": [{"role": "user", "content": [{"type": "text", "text": "SAID"}]}]})";

// Empty if it refuses the chat.
std::string RenderProbe(const ChatTemplate& chat_template, std::string_view probe) {
  try {
    return chat_template.Render(boost::json::parse(probe).as_object());
  } catch (const Error&) {
    return "";
  }
}

bool WritesInOrder(const ChatTemplate& chat_template, std::string_view probe,
                   std::initializer_list<std::string_view> texts) {
  const std::string prompt = RenderProbe(chat_template, probe);
  size_t place = 0;
  for (const std::string_view text : texts) place = prompt.find(text, place);
  return place != std::string::npos;
}

bool TakesEffort(const ChatTemplate& chat_template, const ThoughtForm& form,
                 std::string_view effort) {
  if (!form.efforts.empty() && std::ranges::count(form.efforts, effort) == 0) return false;
  const std::string probe =
      fmt::format(R"({{"add_generation_prompt": true, "reasoning_effort": "{}", )"
                  R"("enable_thinking": {}, {})",
                  effort, effort != "none", kTextProbe.substr(1));
  return !RenderProbe(chat_template, probe).empty();
}

// Agents send an effort of their own choice, and each template takes only some.
std::map<std::string_view, std::string_view> FindEffortSubstitutes(
    const ChatTemplate& chat_template, const ThoughtForm& form) {
  // The highest first, which wins a tie. "none" stands in for no other.
  std::vector<int> taken;
  for (int level = std::ssize(kEfforts) - 1; level > 0; --level) {
    if (TakesEffort(chat_template, form, kEfforts[level])) taken.push_back(level);
  }
  std::map<std::string_view, std::string_view> substitutes;
  for (int level = 0; level < std::ssize(kEfforts) && !taken.empty(); ++level) {
    if (TakesEffort(chat_template, form, kEfforts[level])) continue;
    const auto distance = [&](int other) { return std::abs(other - level); };
    substitutes[kEfforts[level]] = kEfforts[std::ranges::min(taken, {}, distance)];
  }
  return substitutes;
}

// Null if it shows none, or none with the name of `named`.
const CallForm* FindShownForm(std::string_view prompt, bool drops_calls, const CallForm* named) {
  for (const CallForm* form : CallForms()) {
    if (named != nullptr && form->Markup().names != named->Markup().names) continue;
    if (form->IsShownBy(prompt, drops_calls)) return form;
  }
  return nullptr;
}

struct ReasoningParser {
  std::string_view name;
  const ThoughtForm* form;
  Thinking thinking = Thinking::kOptional;
};

constexpr ReasoningParser kReasoningParsers[] = {{"deepseek_r1", &kThinkTags, Thinking::kBegun},
                                                 {"gemma4", &kGemmaThoughts},
                                                 {"openai_gptoss", &kHarmony},
                                                 {"qwen3", &kThinkTags}};

const ReasoningParser& ReasoningParserNamed(std::string_view name) {
  std::vector<std::string_view> known;
  for (const ReasoningParser& parser : kReasoningParsers) {
    if (parser.name == name) return parser;
    known.push_back(parser.name);
  }
  throw Error(
      fmt::format("the reasoning parser must be one of {}, not {}", fmt::join(known, ", "), name));
}

// Null unless the model has a form that is always parsed.
const ThoughtForm* FindOwnThoughts(const std::optional<ChatTemplate>& chat_template,
                                   const CallForm& call_form) {
  for (const ThoughtForm* form : kThoughtForms) {
    if (!chat_template || !form->is_always_parsed) continue;
    if (Contains(chat_template->Source(), form->begin)) return form;
  }
  return call_form.Markup().thoughts;
}

void ChooseThoughts(const ServerConfig& config, const std::optional<ChatTemplate>& chat_template,
                    ChatStyle& style) {
  if (!config.reasoning_parser().empty()) {
    const ReasoningParser& parser = ReasoningParserNamed(config.reasoning_parser());
    style.thought_form = parser.form;
    style.thinking = parser.thinking;
  } else if (const ThoughtForm* own = FindOwnThoughts(chat_template, *style.call_form)) {
    style.thought_form = own;
    style.thinking = Thinking::kOptional;
  }
  // The same headers mark its thoughts and its calls.
  const bool is_harmony = style.thought_form == &kHarmony;
  if (is_harmony && config.tool_call_parser().empty()) style.call_form = &HarmonyForm();
  if (is_harmony != (style.call_form == &HarmonyForm())) {
    throw Error(
        "the harmony format needs the tool call parser openai and the reasoning parser "
        "openai_gptoss: give those, or neither flag");
  }
}

}  // namespace

Thinking ThinkingNamed(std::string_view reasoning_parser) {
  return ReasoningParserNamed(reasoning_parser).thinking;
}

ChatStyle ReadChatStyle(const ServerConfig& config,
                        const std::optional<ChatTemplate>& chat_template) {
  ChatStyle style;
  const std::string probe = chat_template ? RenderProbe(*chat_template, kToolsProbe) : "";
  const bool offers = Contains(probe, "OFFERED");
  style.template_drops_calls = offers && !Contains(probe, "314159");
  const CallForm* named =
      config.tool_call_parser().empty() ? nullptr : &CallFormNamed(config.tool_call_parser());
  const CallForm* shown =
      offers ? FindShownForm(probe, style.template_drops_calls, named) : nullptr;
  if (const CallForm* form = shown != nullptr ? shown : named) {
    style.call_form = form;
    style.template_has_tools = offers;
  }
  ChooseThoughts(config, chat_template, style);
  if (chat_template) {
    style.template_needs_descriptions =
        offers && RenderProbe(*chat_template, kUndescribedToolProbe).empty();
    style.template_moves_text =
        WritesInOrder(*chat_template, kTextBesideCallProbe, {"RESULT", "SAID"});
    style.template_has_later_system = WritesInOrder(
        *chat_template, kLaterSystemProbe, {"ASKED", "SECOND", "ANSWERED", "AGAIN", "THIRD"});
    style.template_moves_system =
        WritesInOrder(*chat_template, kFirstSystemProbe, {"ANSWERED", "FIRST"});
    style.effort_substitutes = FindEffortSubstitutes(*chat_template, *style.thought_form);
    style.template_has_developer = chat_template->Quotes("developer");
    const auto shows = [&](std::string_view chat, std::string_view text) {
      return Contains(RenderProbe(*chat_template, chat), text);
    };
    style.template_reads_thinking = shows(kThinkingProbe, "THOUGHT");
    const bool shows_thoughts = style.template_reads_thinking || shows(kReasoningProbe, "THOUGHT");
    style.template_has_reasoning = shows_thoughts || chat_template->Quotes("reasoning_content");
    style.template_ties_thoughts_to_calls =
        !shows_thoughts && shows(kTextBesideCallProbe, "THOUGHT");
    style.template_doubles_thoughts =
        WritesInOrder(*chat_template, kThoughtInTextProbe, {"ASKED", kThinkEnd, "THOUGHT"});
    style.template_needs_parts = !shows(kTextProbe, "SAID") && shows(kPartsProbe, "SAID");
  }
  return style;
}

}  // namespace outrider
