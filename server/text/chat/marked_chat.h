#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/chat/chat.h"

namespace outrider {

// A chat of the same shape with a short mark for each of its parts, to see which of them a template
// writes. The texts themselves would not do, since templates trim and escape them.
class MarkedChat {
 public:
  explicit MarkedChat(Chat chat);

  const Chat& Get() const { return chat_; }
  // Names the first part whose mark is not in the prompt, such as "messages[2]".
  std::optional<std::string> FindMissing(std::string_view prompt) const;

 private:
  std::string Mark(std::string part);
  void MarkMessage(boost::json::object& message, size_t index);

  Chat chat_;
  std::vector<std::string> parts_;
};

}  // namespace outrider
