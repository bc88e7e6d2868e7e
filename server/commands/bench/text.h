// Text from files and servers, made fit to use.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace outrider::bench {

// A file in UTF-8, or in UTF-16 or UTF-32, as UTF-8 with "\n" line ends and no byte-order marks.
// Throws Error, naming the line.
std::string ReadAnyText(const std::filesystem::path& file);

// Valid UTF-8 on one line, with no control characters, cut after `most` characters.
std::string OneLine(std::string_view bytes, size_t most = 300);

}  // namespace outrider::bench
