#include "server/text/chat_style.h"

#include <fmt/core.h>

#include <boost/json/parse.hpp>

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

}  // namespace

CallForm CallFormNamed(std::string_view tool_call_parser) {
  if (tool_call_parser == "hermes") return CallForm::kHermes;
  if (tool_call_parser == "llama3_json") return CallForm::kLlama;
  throw Error(
      fmt::format("the tool call parser must be hermes or llama3_json, not {}", tool_call_parser));
}

Thinking ThinkingNamed(std::string_view reasoning_parser) {
  if (reasoning_parser == "qwen3") return Thinking::kOptional;
  if (reasoning_parser == "deepseek_r1") return Thinking::kBegun;
  throw Error(
      fmt::format("the reasoning parser must be qwen3 or deepseek_r1, not {}", reasoning_parser));
}

ChatStyle ReadChatStyle(const ServerConfig& config,
                        const std::optional<ChatTemplate>& chat_template) {
  ChatStyle style;
  if (!config.reasoning_parser().empty()) style.thinking = ThinkingNamed(config.reasoning_parser());
  const std::string probe = chat_template ? RenderProbe(*chat_template, kToolsProbe) : "";
  const auto has = [&](std::string_view text) { return probe.find(text) != std::string::npos; };
  style.template_drops_calls = has("OFFERED") && !has("314159");
  // One that writes no call may still tell the model how to.
  const bool hermes = has(kCallBegin) &&
                      has(style.template_drops_calls ? R"("arguments":)" : R"("arguments": {"x")");
  const bool llama = has(R"("parameters": {"x")");
  const bool named = !config.tool_call_parser().empty();
  style.template_has_tools = has("OFFERED") && (named || hermes || llama);
  if (chat_template) {
    style.template_has_developer = chat_template->Quotes("developer");
    const auto shows = [&](std::string_view chat, std::string_view text) {
      return RenderProbe(*chat_template, chat).find(text) != std::string::npos;
    };
    style.template_has_reasoning =
        chat_template->Quotes("reasoning_content") || shows(kReasoningProbe, "THOUGHT");
    style.template_needs_parts = !shows(kTextProbe, "SAID") && shows(kPartsProbe, "SAID");
  }
  if (named) {
    style.call_form = CallFormNamed(config.tool_call_parser());
  } else if (style.template_has_tools && !hermes) {
    style.call_form = CallForm::kLlama;
  }
  return style;
}

}  // namespace outrider
