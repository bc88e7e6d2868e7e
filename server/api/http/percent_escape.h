#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace outrider {

// Makes a client's text safe in a header or a log line: each byte that is not printable ASCII
// becomes %XX. Escaping it again changes nothing.
inline std::string PercentEscape(std::string_view text) {
  std::string escaped;
  for (const char byte : text) {
    if (byte >= ' ' && byte <= '~') {
      escaped += byte;
    } else {
      escaped += fmt::format("%{:02X}", static_cast<unsigned char>(byte));
    }
  }
  return escaped;
}

}  // namespace outrider
