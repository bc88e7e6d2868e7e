// How models mark their thinking and their tool calls.
#pragma once

#include <array>
#include <string_view>

namespace outrider {

inline constexpr std::string_view kThinkBegin = "<think>";
inline constexpr std::string_view kThinkEnd = "</think>";
// So many newlines may part the thinking from the answer.
inline constexpr int kNewlinesAfterThinking = 2;
inline constexpr std::string_view kCallBegin = "<tool_call>";
inline constexpr std::string_view kCallEnd = "</tool_call>";
// Llama may begin a call with it. It is a special token, and so is most often skipped.
inline constexpr std::string_view kPythonTag = "<|python_tag|>";
// Some tokenizers make special tokens of these, and parsers must still see them.
inline constexpr std::array kMarkers = {kThinkBegin, kThinkEnd, kCallBegin, kCallEnd};

inline constexpr std::string_view kSpaces = " \t\r\n";

// But for space after it.
constexpr bool EndsWith(std::string_view text, std::string_view marker) {
  return text.substr(0, text.find_last_not_of(kSpaces) + 1).ends_with(marker);
}

// Where a beginning of `marker` ends `text`, or else its size. A marker has one '<', its first.
constexpr size_t FindUnfinished(std::string_view text, std::string_view marker) {
  const size_t last = text.rfind('<');
  return last != std::string_view::npos && marker.starts_with(text.substr(last)) ? last
                                                                                 : text.size();
}

// Where a prompt leaves the model.
enum class Thinking {
  kNone,
  // It thinks if its answer begins with kThinkBegin.
  kOptional,
  kBegun,
};

enum class CallForm {
  // {"name": ..., "arguments": ...} between kCallBegin and kCallEnd, as Qwen and Hermes write it.
  kHermes,
  // A bare {"name": ..., "parameters": ...}, with "; " before another.
  kLlama,
};

constexpr std::string_view ArgumentsKey(CallForm form) {
  return form == CallForm::kHermes ? "arguments" : "parameters";
}

}  // namespace outrider
