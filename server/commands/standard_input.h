#pragma once

#include <optional>
#include <string>

namespace outrider {

// The next line, less its end and any byte-order mark; nothing at the end of the input. Throws
// Error for a line that a terminal may have cut short, after which the next can be read.
std::optional<std::string> ReadInputLine();

}  // namespace outrider
