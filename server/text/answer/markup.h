// Finds markers in an answer's text, which comes in pieces.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>

namespace outrider {

inline constexpr std::string_view kSpaces = " \t\r\n";

constexpr std::string_view WithoutLeadingSpace(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kSpaces), text.size()));
}

constexpr std::string_view WithoutTrailingSpace(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

// But for space after either.
constexpr bool EndsWith(std::string_view text, std::string_view marker) {
  return WithoutTrailingSpace(text).ends_with(WithoutTrailingSpace(marker));
}

// Where a beginning of `marker` ends `text`, or else its size. Its first byte is not repeated.
constexpr size_t FindUnfinished(std::string_view text, std::string_view marker) {
  const size_t last = text.rfind(marker.front());
  return last != std::string_view::npos && marker.starts_with(text.substr(last)) ? last
                                                                                 : text.size();
}

enum class Match { kYes, kNo, kNotYet };

// Whether `text` begins with one of `markers`.
constexpr Match BeginsWithAny(std::string_view text, std::span<const std::string_view> markers) {
  Match match = Match::kNo;
  for (const std::string_view marker : markers) {
    if (text.starts_with(marker)) return Match::kYes;
    if (marker.starts_with(text)) match = Match::kNotYet;
  }
  return match;
}

}  // namespace outrider
