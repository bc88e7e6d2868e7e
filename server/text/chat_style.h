#pragma once

#include <map>
#include <optional>
#include <string_view>

#include "server/text/answer/thought_form.h"
#include "server/text/calls/call_form.h"
#include "server/text/chat_template/chat_template.h"

namespace outrider {

class ServerConfig;

// From the least thought to the most.
inline constexpr std::string_view kEfforts[] = {"none", "minimal", "low", "medium",
                                                "high", "xhigh",   "max"};

// How one model thinks and calls tools.
struct ChatStyle {
  const CallForm* call_form = &HermesForm();
  // If not, tools and their calls are written into the text of the messages.
  bool template_has_tools = false;
  // It offers tools, but expects earlier calls in the text of their messages, as SmolLM3's does.
  bool template_drops_calls = false;
  // If not, the role `developer` becomes `system`.
  bool template_has_developer = false;
  // It writes a later system message where it stands. If not, a new one could change the start of
  // the prompt, and so miss the prefix cache.
  bool template_has_later_system = true;
  // It writes the first system message in the user's last one, as Mistral 7B's does.
  bool template_moves_system = false;
  // If not, earlier thoughts are written into the text of their messages.
  bool template_has_reasoning = false;
  // It reads them from `thinking`, as gpt-oss's does.
  bool template_reads_thinking = false;
  // It writes them only in messages with calls, as Gemma 4's first ones do.
  bool template_ties_thoughts_to_calls = false;
  // It writes an empty thought before one that is in a message's text, as Qwen3.8's does.
  bool template_doubles_thoughts = false;
  // It reads a message's content only as a list of parts, as those of vision models may.
  bool template_needs_parts = false;
  // It refuses a tool with no description.
  bool template_needs_descriptions = false;
  // It writes the text of a message with calls after their results, as Gemma 4's does.
  bool template_moves_text = false;
  const ThoughtForm* thought_form = &kThinkTags;
  // After a prompt that neither begins nor ends the thinking. kNone if it is not parsed.
  Thinking thinking = Thinking::kNone;
  // For each of kEfforts that the template or the model does not take, the nearest that they do.
  std::map<std::string_view, std::string_view> effort_substitutes;
};

// Throws Error, with the names that there are.
Thinking ThinkingNamed(std::string_view reasoning_parser);

// What the config leaves open is found by giving the template a call to write. Throws Error.
ChatStyle ReadChatStyle(const ServerConfig& config,
                        const std::optional<ChatTemplate>& chat_template);

}  // namespace outrider
