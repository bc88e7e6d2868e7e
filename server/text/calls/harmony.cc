// A message to=functions.NAME whose text is the arguments, as gpt-oss writes it. HarmonyReader
// finds the recipient, so this form has no opening.
#include <fmt/format.h>

#include "outrider/error.h"
#include "server/text/calls/json_readers.h"
#include "server/text/json.h"

namespace outrider {
namespace {

// All of the message is the arguments, whether or not it is JSON.
class MessageTextReader final : public CallReader {
 public:
  Reading Read(CallText& text) override {
    std::string arguments;
    if (json_.Read(text, arguments)) {
      arguments += text.Rest();
      text.Skip(text.Rest().size());
    }
    text.AddArguments(arguments);
    return Reading::kWaiting;
  }

 private:
  JsonValueReader json_;
};

class Harmony final : public CallForm {
 public:
  Harmony()
      : CallForm({.names = {"openai"}, .separator = "<|start|>assistant", .thoughts = &kHarmony}) {}

  bool IsShownBy(std::string_view prompt, bool /*drops_calls*/) const override {
    return Contains(prompt, "to=functions.probe") && Contains(prompt, harmony::kChannel);
  }

  std::string Write(std::span<const NamedArguments> calls) const override {
    return JoinCalls(calls, Markup().separator, [](const NamedArguments& call) {
      return fmt::format(
          "<|channel|>commentary to=functions.{} <|constrain|>json<|message|>{}<|call|>", call.name,
          call.arguments);
    });
  }

  std::unique_ptr<CallReader> NewReader() const override {
    return std::make_unique<MessageTextReader>();
  }

  // The model puts the recipient after the channel, and its template before.
  std::string CallRule(const NamedArguments& tool) const override {
    if (tool.name.find_first_of(harmony::kWordEnds) != std::string::npos) {
      throw Error("this model's calls cannot have a name with a space, < or { in it");
    }
    return fmt::format("(call_channel {0} | {0} call_channel) call_header_end {1}",
                       JsonString(fmt::format(" to={}{}", harmony::kToolPrefix, tool.name)),
                       tool.arguments);
  }

  std::string OpenedRule(bool /*several*/) const override { return "call"; }

  // The model's turn ends with its first call.
  std::string AnswerRules(bool free_text, Thinking thinking) const override {
    const std::string next = JsonString(harmony::kNextMessage);
    std::string answer = "opened";
    if (thinking == Thinking::kNone) {
      answer = fmt::format(fmt::runtime(free_text ? "unmarked ({} opened)?" : "{} opened"), next);
    } else if (free_text) {
      answer = fmt::format(
          "(({} | {}) unmarked {})* ({} unmarked | opened)", JsonString(harmony::kThoughtHeader),
          JsonString(harmony::kPreambleHeader), next, JsonString(kHarmony.content_header));
    }
    return fmt::format(R"(answer ::= {}
call_channel ::= "<|channel|>" ("commentary" | "analysis")
call_header_end ::= (" json" | " "? "<|constrain|>json")? "<|message|>"
unmarked ::= TagDispatch(excludes=("{}"), loop_after_dispatch=false))",
                       answer, fmt::join(harmony::kMarkers, R"(", ")"));
  }
};

}  // namespace

const CallForm& HarmonyForm() {
  static const Harmony form;
  return form;
}

}  // namespace outrider
