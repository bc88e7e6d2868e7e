#pragma once

#include "server/text/answer/markup.h"
#include "server/text/answer/stretch_reader.h"

namespace outrider {

// For gpt-oss, whose answer is a list of messages. One with a recipient is a call, whatever its
// channel. Of the rest, those on the analysis channel are thoughts, and all others content.
class HarmonyReader final : public StretchReader {
 public:
  explicit HarmonyReader(const StretchOptions& options);

  bool IsThinking() const override { return !in_header_ && kind_ == Stretch::Kind::kThought; }

 private:
  struct Ending {
    Match match;
    size_t bytes = 0;
  };

  bool Read() override { return in_header_ ? ReadHeader() : ReadText(); }
  bool ReadHeader();
  bool ReadText();
  // Whether the message ends where `text` begins, and with how much markup.
  Ending EndingAt(std::string_view text) const;

  bool has_grammar_;
  bool in_header_;
  // Of the message under way.
  Stretch::Kind kind_;
  bool in_call_ = false;
  bool is_last_message_ = false;
};

}  // namespace outrider
