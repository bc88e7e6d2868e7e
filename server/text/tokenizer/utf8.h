#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace outrider::utf8 {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

struct Character {
  char32_t code;
  size_t size;
};

// `text` must be valid and not empty.
Character First(std::string_view text);
Character Last(std::string_view text);

void Append(char32_t code, std::string& out);

// How many leading bytes form whole, valid characters.
size_t ValidLength(std::string_view bytes);

// Takes from `bytes` all but an unfinished last character, and returns it as valid text. Each
// maximal ill-formed subpart, in the Unicode Standard's sense, becomes one U+FFFD.
std::string TakeSettled(std::string& bytes);

}  // namespace outrider::utf8
