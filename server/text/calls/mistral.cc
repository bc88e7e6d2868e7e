// Mistral's two spellings: [TOOL_CALLS][{"name": ..., "arguments": ...}, ...] up to its tokenizer's
// version 7, and [TOOL_CALLS]NAME[ARGS]{...} for each call since.
#include <fmt/core.h>

#include "server/text/answer/markup.h"
#include "server/text/calls/json_readers.h"
#include "server/text/json.h"

namespace outrider {
namespace {

constexpr std::string_view kToolCalls = "[TOOL_CALLS]";
constexpr std::string_view kCallId = "[CALL_ID]";
constexpr std::string_view kArgs = "[ARGS]";
constexpr std::string_view kIdCharacters =
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
constexpr size_t kIdLength = 9;
constexpr std::string_view kIdRule = "[0-9a-zA-Z]{9}";

// Takes either spelling. A model's own id is passed over, since it need not be unique.
class MistralReader final : public CallReader {
 public:
  Reading Read(CallText& text) override {
    if (place_ == Place::kStart) {
      if (!text.SkipAny(kSpaces)) return Reading::kWaiting;
      place_ = text.Take("[") == Match::kYes ? Place::kList : Place::kName;
    }
    return place_ == Place::kList ? list_.Read(text) : ReadNamed(text);
  }

 private:
  enum class Place { kStart, kList, kName, kId, kArguments };

  Reading ReadNamed(CallText& text) {
    if (place_ == Place::kName) {
      const std::string_view name = text.Rest().substr(0, text.Rest().find_first_of("[{"));
      if (name == text.Rest()) return text.BeginsATool(name) ? Reading::kWaiting : Reading::kNoCall;
      if (!text.IsTool(name)) return Reading::kNoCall;
      text.Skip(name.size());
      text.BeginCall(std::string(name));
      place_ = Place::kId;
    }
    if (place_ == Place::kId) {
      if (text.Take(kCallId) == Match::kNotYet) return Reading::kWaiting;
      text.SkipAny(kIdCharacters);
      if (text.Take(kArgs) == Match::kNotYet) return Reading::kWaiting;
      place_ = Place::kArguments;
    }
    std::string arguments;
    const bool whole = arguments_.Read(text, arguments);
    text.AddArguments(arguments);
    if (!whole) return Reading::kWaiting;
    text.EndCall();
    return Reading::kEnded;
  }

  Place place_ = Place::kStart;
  JsonListReader list_;
  JsonValueReader arguments_;
};

class Mistral : public CallForm {
 public:
  Mistral()
      : CallForm({.names = {"mistral"},
                  .opening = kToolCalls,
                  .markers = {kToolCalls, kCallId, kArgs}}) {}

  std::unique_ptr<CallReader> NewReader() const override {
    return std::make_unique<MistralReader>();
  }

  // Its templates refuse any other.
  std::string FitId(std::string id) const override {
    if (id.size() == kIdLength && id.find_first_not_of(kIdCharacters) == id.npos) return id;
    size_t hash = std::hash<std::string>()(id);
    for (id.clear(); id.size() < kIdLength; hash /= kIdCharacters.size()) {
      id += kIdCharacters[hash % kIdCharacters.size()];
    }
    return id;
  }
};

class MistralList final : public Mistral {
 public:
  bool IsShownBy(std::string_view prompt, bool /*drops_calls*/) const override {
    return Contains(prompt, kToolCalls) && Contains(prompt, R"("arguments": {"x")");
  }

  std::string Write(std::span<const NamedArguments> calls) const override {
    return std::string(kToolCalls) + WriteJsonList(calls);
  }

  std::string CallRule(const NamedArguments& tool) const override {
    return JsonCallRule(tool, "arguments", fmt::format(R"((", \"id\": \"" {} "\"")?)", kIdRule));
  }

  std::string OpenedRule(bool several) const override { return JsonListRule(several); }
};

class MistralArgs final : public Mistral {
 public:
  bool IsShownBy(std::string_view prompt, bool /*drops_calls*/) const override {
    return Contains(prompt, "[TOOL_CALLS]probe");
  }

  std::string Write(std::span<const NamedArguments> calls) const override {
    return JoinCalls(calls, "", [](const NamedArguments& call) {
      return fmt::format("{}{}{}{}", kToolCalls, call.name, kArgs, call.arguments);
    });
  }

  std::string CallRule(const NamedArguments& tool) const override {
    return fmt::format(R"({} ("{}" {})? "{}" {})", JsonString(tool.name), kCallId, kIdRule, kArgs,
                       tool.arguments);
  }

  std::string OpenedRule(bool /*several*/) const override { return "call"; }
};

}  // namespace

const CallForm& MistralListForm() {
  static const MistralList form;
  return form;
}

const CallForm& MistralArgsForm() {
  static const MistralArgs form;
  return form;
}

}  // namespace outrider
