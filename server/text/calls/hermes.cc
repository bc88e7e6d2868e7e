// <tool_call>{"name": ..., "arguments": ...}</tool_call>, as Qwen and Hermes write it.
#include <fmt/core.h>

#include "server/text/calls/json_readers.h"

namespace outrider {
namespace {

constexpr std::string_view kCallBegin = "<tool_call>";
constexpr std::string_view kCallEnd = "</tool_call>";

class HermesReader final : public CallReader {
 public:
  Reading Read(CallText& text) override {
    if (const Reading call = call_.Read(text); call != Reading::kEnded) return call;
    // Models miscount their closing braces.
    text.SkipAny(" \t\r\n}");
    return text.Take(kCallEnd) == Match::kNotYet ? Reading::kWaiting : Reading::kEnded;
  }

 private:
  JsonCallReader call_;
};

class Hermes final : public CallForm {
 public:
  Hermes()
      : CallForm({.names = {"hermes", "qwen3_json"},
                  .opening = kCallBegin,
                  .separator = "\n",
                  .markers = {kCallBegin, kCallEnd}}) {}

  bool IsShownBy(std::string_view prompt, bool drops_calls) const override {
    return Contains(prompt, kCallBegin) &&
           Contains(prompt, drops_calls ? R"("arguments":)" : R"("arguments": {"x")");
  }

  std::string Write(std::span<const NamedArguments> calls) const override {
    return JoinCalls(calls, Markup().separator, [](const NamedArguments& call) {
      return fmt::format("{}\n{}\n{}", kCallBegin, WriteJsonCall(call, "arguments"), kCallEnd);
    });
  }

  std::unique_ptr<CallReader> NewReader() const override {
    return std::make_unique<HermesReader>();
  }

  std::string CallRule(const NamedArguments& tool) const override {
    return JsonCallRule(tool, "arguments");
  }

  std::string OpenedRule(bool /*several*/) const override {
    return fmt::format(R"("\n" call "\n{}")", kCallEnd);
  }
};

}  // namespace

const CallForm& HermesForm() {
  static const Hermes form;
  return form;
}

}  // namespace outrider
