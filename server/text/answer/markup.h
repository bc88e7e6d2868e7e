// How models mark their thinking.
#pragma once

#include <string_view>

namespace outrider {

inline constexpr std::string_view kThinkBegin = "<think>";
inline constexpr std::string_view kThinkEnd = "</think>";
// So many newlines may part the thinking from the answer.
inline constexpr int kNewlinesAfterThinking = 2;

inline constexpr std::string_view kSpaces = " \t\r\n";

// But for space after it.
constexpr bool EndsWith(std::string_view text, std::string_view marker) {
  return text.substr(0, text.find_last_not_of(kSpaces) + 1).ends_with(marker);
}

// Where a beginning of `marker` ends `text`, or else its size. Its first byte is not repeated.
constexpr size_t FindUnfinished(std::string_view text, std::string_view marker) {
  const size_t last = text.rfind(marker.front());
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

}  // namespace outrider
