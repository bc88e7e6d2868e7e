// A bare {"name": ..., "parameters": ...} at the answer's start, as Llama 3 writes it.
#include "server/text/calls/json_readers.h"

namespace outrider {
namespace {

class LlamaJson final : public CallForm {
 public:
  // The opening is no marker: what else may follow it, such as code, reads better without.
  LlamaJson()
      : CallForm({.names = {"llama3_json", "llama4_json"},
                  .opening = "<|python_tag|>",
                  .separator = "; ",
                  .bare = true}) {}

  bool IsShownBy(std::string_view prompt, bool /*drops_calls*/) const override {
    return Contains(prompt, R"("parameters": {"x")");
  }

  std::string Write(std::span<const NamedArguments> calls) const override {
    return JoinCalls(calls, Markup().separator,
                     [](const NamedArguments& call) { return WriteJsonCall(call, "parameters"); });
  }

  std::unique_ptr<CallReader> NewReader() const override {
    return std::make_unique<JsonCallReader>(/*bare=*/true);
  }

  std::string CallRule(const NamedArguments& tool) const override {
    return JsonCallRule(tool, "parameters");
  }

  std::string OpenedRule(bool /*several*/) const override { return "call"; }
};

}  // namespace

const CallForm& LlamaForm() {
  static const LlamaJson form;
  return form;
}

}  // namespace outrider
