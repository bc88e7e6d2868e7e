#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace outrider {

// The next thing that a chat's answer says, whichever API tells of it.
struct MessageEvent {
  enum class Kind {
    kReasoning,
    kContent,
    // Begins a call. Its text is the tool's name.
    kCall,
    // A piece of that call's JSON, as the model wrote it.
    kArguments,
    // Missing if the answer was cut off within the call.
    kCallEnd,
  };

  bool operator==(const MessageEvent&) const = default;

  Kind kind;
  // Empty only for kCallEnd.
  std::string text;
};

using MessageEvents = std::vector<MessageEvent>;

// Adds reasoning, content or arguments, to the last event if that is of the same kind.
inline void AddText(MessageEvent::Kind kind, std::string_view text, MessageEvents& events) {
  if (text.empty()) return;
  if (events.empty() || events.back().kind != kind) events.push_back({kind});
  events.back().text += text;
}

enum class TextEnd {
  kNotYet,
  // The model has ended it.
  kWhole,
  // A limit or a stop string has.
  kCutOff,
};

}  // namespace outrider
