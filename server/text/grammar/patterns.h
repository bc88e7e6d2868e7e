// Regular expressions on their way to XGrammar.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace outrider::schema {

// With its counted repeats written out. Throws Error if it is past the limits.
int64_t RegexLength(std::string_view regex);

// A schema's pattern as XGrammar takes it: in ASCII, and for the whole string.
std::string WholeStringPattern(std::string_view pattern);

// The pattern for strings of these lengths only, if it is one repeated class, as ^[a-z]+$ is.
std::optional<std::string> WithLengths(std::string_view pattern, int64_t least,
                                       std::optional<int64_t> most);

}  // namespace outrider::schema
