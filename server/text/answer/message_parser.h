#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/text/answer/call_parser.h"
#include "server/text/answer/message_event.h"
#include "server/text/answer/stretch_reader.h"

namespace outrider {

struct MessageOptions {
  Thinking thinking = Thinking::kNone;
  // Absent if the answer may call no tool.
  std::optional<CallOptions> calls;
  const ThoughtForm* thought_form = &kThinkTags;
  bool has_grammar = false;
};

// Parts a chat answer's text into thinking, content and tool calls. The events add up to the same
// message however the text is split. For one thread at a time.
class MessageParser {
 public:
  explicit MessageParser(const MessageOptions& options);

  // Holds back what may yet turn out to be a marker or a call, until the end.
  MessageEvents Push(std::string_view text, TextEnd end);

 private:
  void AddThought(std::string_view text, MessageEvents& events);
  void AddAnswer(std::string_view text, MessageEvents& events);
  void AddRecipient(std::string_view recipient, MessageEvents& events);
  void AddMarkup(MessageEvents& events);
  void EndOpenThought(TextEnd end, MessageEvents& events);

  std::unique_ptr<StretchReader> stretches_;
  std::optional<CallParser> calls_;
  bool has_headers_;
  // Of the thought under way, from where a call may open.
  std::string held_;
  // Since the last markup.
  bool in_thought_ = false;
  bool in_answer_ = false;
  // Before it. A newline parts the next from these.
  bool has_thought_ = false;
  bool has_answer_ = false;
};

}  // namespace outrider
