#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/text/answer/call_parser.h"
#include "server/text/answer/markup.h"
#include "server/text/answer/message_event.h"

namespace outrider {

struct MessageOptions {
  Thinking thinking = Thinking::kNone;
  // Absent if the answer may call no tool.
  std::optional<CallOptions> calls;
};

// Parts a chat answer's text into thinking, content and tool calls. The events add up to the same
// message however the text is split. For one thread at a time.
class MessageParser {
 public:
  explicit MessageParser(const MessageOptions& options);

  // Holds back what may yet turn out to be a marker or a call, until the end.
  MessageEvents Push(std::string_view text, TextEnd end);

  // Whether the text so far ends within a thought.
  bool IsThinking() const { return place_ == Place::kThinking; }

 private:
  enum class Place { kStart, kThinking, kAfterThinking, kAnswer };

  // Each returns whether it has moved on to the next place.
  bool ReadStart(bool last);
  bool ReadThinking(TextEnd end, MessageEvents& events);
  bool ReadNewlines();
  void EndOpenThought(TextEnd end, MessageEvents& events);

  Thinking thinking_;
  Place place_;
  int newlines_ = 0;
  std::string held_;
  // The thought's end is not before this byte of it.
  size_t searched_ = 0;
  std::optional<CallParser> calls_;
};

}  // namespace outrider
