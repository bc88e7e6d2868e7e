#pragma once

#include <string>
#include <vector>

namespace outrider {

struct ToolCall {
  bool operator==(const ToolCall&) const = default;

  std::string name;
  // JSON, as the model wrote it.
  std::string arguments;
};

// A stretch of a chat answer, by what it is.
struct MessagePiece {
  bool operator==(const MessagePiece&) const = default;

  std::string reasoning;
  std::string content;
  std::vector<ToolCall> calls;
};

}  // namespace outrider
