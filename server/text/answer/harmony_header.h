#pragma once

#include <string_view>

namespace outrider::harmony {

// What stands before a message's text, such as
// <|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>
struct Header {
  enum class End {
    kAtMessage,
    // The model has gone on to the text with no <|message|>.
    kEarly,
    kNotYet,
  };

  End end = End::kEarly;
  // So far. It is 0 for a text with no header.
  size_t size = 0;
  // Empty for one that is missing or unknown.
  std::string_view channel;
  // Empty for the user.
  std::string_view recipient;
};

// Of the header that `text` begins with, whose parts may come in any order.
Header ReadHeader(std::string_view text);

}  // namespace outrider::harmony
