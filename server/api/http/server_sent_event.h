#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace outrider {

// `data` is one line.
inline std::string ServerSentEvent(std::string_view data) {
  return fmt::format("data: {}\n\n", data);
}

inline std::string ServerSentEvent(std::string_view name, std::string_view data) {
  return fmt::format("event: {}\ndata: {}\n\n", name, data);
}

// A comment, which clients pass over.
inline constexpr std::string_view kKeepAliveComment = ": keep-alive\n\n";

}  // namespace outrider
