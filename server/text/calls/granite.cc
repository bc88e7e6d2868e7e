// <|tool_call|>[{"name": ..., "arguments": ...}, ...], as Granite 3 writes it. Version 3.1
// may spell that token as <tool_call>.
#include "server/text/answer/markup.h"
#include "server/text/calls/json_readers.h"

namespace outrider {
namespace {

constexpr std::string_view kGraniteCalls = "<|tool_call|>";

// A small model may write one call with no list around it.
class GraniteReader final : public CallReader {
 public:
  Reading Read(CallText& text) override {
    if (!begun_) {
      if (!text.SkipAny(kSpaces)) return Reading::kWaiting;
      begun_ = true;
      is_list_ = text.Take("[") == Match::kYes;
    }
    return is_list_ ? list_.Read(text) : call_.Read(text);
  }

 private:
  bool begun_ = false;
  bool is_list_ = false;
  JsonListReader list_;
  JsonCallReader call_;
};

class Granite final : public CallForm {
 public:
  Granite()
      : CallForm({.names = {"granite"},
                  .opening = kGraniteCalls,
                  .other_opening = kToolCallBegin,
                  .markers = {kGraniteCalls}}) {}

  bool IsShownBy(std::string_view prompt, bool /*drops_calls*/) const override {
    return Contains(prompt, kGraniteCalls);
  }

  std::string Write(std::span<const NamedArguments> calls) const override {
    return std::string(kGraniteCalls) + WriteJsonList(calls);
  }

  std::unique_ptr<CallReader> NewReader() const override {
    return std::make_unique<GraniteReader>();
  }

  std::string CallRule(const NamedArguments& tool) const override {
    return JsonCallRule(tool, "arguments");
  }

  std::string OpenedRule(bool several) const override { return JsonListRule(several); }
};

}  // namespace

const CallForm& GraniteForm() {
  static const Granite form;
  return form;
}

}  // namespace outrider
