#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace outrider {

// Byte-level vocabularies spell each byte as one visible character: a space, for one, is "Ġ".
std::string ToByteAlphabet(std::string_view bytes);

// The inverse. Empty if `spelling`, which must be valid UTF-8, has any other character.
std::optional<std::string> FromByteAlphabet(std::string_view spelling);

}  // namespace outrider
