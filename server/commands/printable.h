#pragma once

#include <string>

namespace outrider {

// Text that a terminal shows and cannot obey. Line feeds and tabs stay, carriage returns go, and
// any other control character becomes a sign for itself, such as ␛. What is not UTF-8 becomes
// U+FFFD.
std::string Printable(std::string text);

}  // namespace outrider
