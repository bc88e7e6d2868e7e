// <tool_call>{"name": ..., "arguments": ...}</tool_call>, as Qwen and Hermes write it.
#include <fmt/core.h>

#include "server/text/calls/json_readers.h"

namespace outrider {
namespace {

class HermesReader final : public CallReader {
 public:
  Reading Read(CallText& text) override {
    if (const Reading call = call_.Read(text); call != Reading::kEnded) return call;
    // Models miscount their closing braces.
    text.SkipAny(" \t\r\n}");
    return text.Take(kToolCallEnd) == Match::kNotYet ? Reading::kWaiting : Reading::kEnded;
  }

 private:
  JsonCallReader call_;
};

class Hermes final : public CallForm {
 public:
  Hermes()
      : CallForm({.names = {"hermes", "qwen3_json"},
                  .opening = kToolCallBegin,
                  .separator = "\n",
                  .markers = {kToolCallBegin, kToolCallEnd}}) {}

  bool IsShownBy(std::string_view prompt, bool drops_calls) const override {
    return Contains(prompt, kToolCallBegin) &&
           Contains(prompt, drops_calls ? R"("arguments":)" : R"("arguments": {"x")");
  }

  std::string Write(std::span<const NamedArguments> calls) const override {
    return JoinCalls(calls, Markup().separator, [](const NamedArguments& call) {
      return fmt::format("{}\n{}\n{}", kToolCallBegin, WriteJsonCall(call, "arguments"),
                         kToolCallEnd);
    });
  }

  std::unique_ptr<CallReader> NewReader() const override {
    return std::make_unique<HermesReader>();
  }

  std::string CallRule(const NamedArguments& tool) const override {
    return JsonCallRule(tool, "arguments");
  }

  std::string OpenedRule(bool /*several*/) const override {
    return fmt::format(R"("\n" call "\n{}")", kToolCallEnd);
  }
};

}  // namespace

const CallForm& HermesForm() {
  static const Hermes form;
  return form;
}

}  // namespace outrider
