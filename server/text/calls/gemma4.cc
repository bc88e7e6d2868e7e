// <|tool_call>call:NAME{key:<|"|>text<|"|>,n:42}<tool_call|>, as Gemma 4 writes it.
#include <fmt/core.h>

#include "outrider/error.h"
#include "server/text/calls/quoted_values.h"
#include "server/text/json.h"

namespace outrider {
namespace {

constexpr std::string_view kGemmaCallBegin = "<|tool_call>";
constexpr std::string_view kGemmaCallEnd = "<tool_call|>";
constexpr std::string_view kBeforeGemmaName = "call:";
constexpr std::string_view kGemmaNameEnds = "{<";

class GemmaReader final : public CallReader {
 public:
  Reading Read(CallText& text) override {
    if (place_ == Place::kName) {
      if (const Reading name = ReadName(text); name != Reading::kEnded) return name;
    }
    if (place_ == Place::kArguments) {
      std::string json;
      const bool whole = arguments_.Read(text, kGemmaCallEnd, json);
      text.AddArguments(json);
      if (!whole) return Reading::kWaiting;
      text.EndCall();
      place_ = Place::kEnded;
    }
    // Models miscount their closing braces.
    text.SkipAny(" \t\r\n}");
    return text.Take(kGemmaCallEnd) == Match::kNotYet ? Reading::kWaiting : Reading::kEnded;
  }

 private:
  enum class Place { kName, kArguments, kEnded };

  Reading ReadName(CallText& text) {
    std::string_view rest = WithoutLeadingSpace(text.Rest());
    if (!rest.starts_with(kBeforeGemmaName)) {
      return kBeforeGemmaName.starts_with(rest) ? Reading::kWaiting : Reading::kNoCall;
    }
    rest.remove_prefix(kBeforeGemmaName.size());
    const std::string_view name = rest.substr(0, rest.find_first_of(kGemmaNameEnds));
    if (name == rest) return text.BeginsATool(name) ? Reading::kWaiting : Reading::kNoCall;
    if (!text.IsTool(name)) return Reading::kNoCall;
    text.Skip(text.Rest().size() - rest.size() + name.size());
    text.BeginCall(std::string(name));
    place_ = text.Rest().starts_with('{') ? Place::kArguments : Place::kEnded;
    if (place_ == Place::kEnded) text.EndCall();
    return Reading::kEnded;
  }

  Place place_ = Place::kName;
  QuotedObjectReader arguments_;
};

class Gemma4 final : public CallForm {
 public:
  Gemma4()
      : CallForm({.names = {"gemma4"},
                  .opening = kGemmaCallBegin,
                  .markers = {kGemmaCallBegin, kGemmaCallEnd, kQuoteToken},
                  .sample_arguments = R"({"KEY": "VALUE"})",
                  .has_quoted_values = true,
                  .thoughts = &kGemmaThoughts}) {}

  bool IsShownBy(std::string_view prompt, bool /*drops_calls*/) const override {
    return Contains(prompt, "<|tool_call>call:probe{");
  }

  // Arguments that are no object stay as they are.
  std::string Write(std::span<const NamedArguments> calls) const override {
    return JoinCalls(calls, "", [](const NamedArguments& call) {
      const auto parsed = ParseJsonOrNull(call.arguments, {.keep_long_integers = true});
      return fmt::format("{}{}{}{}{}", kGemmaCallBegin, kBeforeGemmaName, call.name,
                         parsed.is_object() ? WriteQuotedValue(parsed) : call.arguments,
                         kGemmaCallEnd);
    });
  }

  std::unique_ptr<CallReader> NewReader() const override { return std::make_unique<GemmaReader>(); }

  std::string CallRule(const NamedArguments& tool) const override {
    if (tool.name.find_first_of(kGemmaNameEnds) != std::string::npos) {
      throw Error("this model's calls cannot have a name with { or < in it");
    }
    return fmt::format("{} {}", JsonString(tool.name), tool.arguments);
  }

  std::string OpenedRule(bool /*several*/) const override {
    return fmt::format(R"("{}" call "{}")", kBeforeGemmaName, kGemmaCallEnd);
  }
};

}  // namespace

const CallForm& Gemma4Form() {
  static const Gemma4 form;
  return form;
}

}  // namespace outrider
