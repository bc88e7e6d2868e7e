#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/answer/message_event.h"
#include "server/text/answer/thought_form.h"

namespace outrider {

// A part of an answer's text.
struct Stretch {
  enum class Kind {
    kMarkup,
    // The beginning of some, where the text is cut off. It ends nothing.
    kCutMarkup,
    kThought,
    // Content, or calls.
    kAnswer,
    // Whom the answer is for, up to the next markup. It repeats a part of the header before it.
    kRecipient,
  };

  Kind kind;
  // Never empty.
  std::string text;
};

struct StretchOptions {
  const ThoughtForm* form = &kThinkTags;
  Thinking thinking = Thinking::kNone;
  // A grammar has let the answer hold markers as text, and lets nothing follow it.
  bool has_grammar = false;
  // No thought begins after one of these in the answer.
  std::vector<std::string_view> call_openings;
};

// Parts a text into its thoughts, its answer and the markup between them. But for recipients, the
// stretches add up to the text, and each byte's kind is the same however the text is split.
class StretchReader {
 public:
  virtual ~StretchReader() = default;

  // Holds back what may yet turn out to be markup, until the end.
  std::vector<Stretch> Push(std::string_view text, TextEnd end);

  // Whether the text so far ends within a thought.
  virtual bool IsThinking() const = 0;

 protected:
  // Reads some of the rest, which is not empty. Returns false to wait for more.
  virtual bool Read() = 0;

  std::string_view Rest() const { return std::string_view(held_).substr(next_); }
  TextEnd End() const { return end_; }
  bool IsLast() const { return end_ != TextEnd::kNotYet; }
  void Take(Stretch::Kind kind, size_t bytes);
  void AddRecipient(std::string_view recipient);

 private:
  std::string held_;
  // Those of the Push under way.
  size_t next_ = 0;
  TextEnd end_ = TextEnd::kNotYet;
  std::vector<Stretch> stretches_;
};

std::unique_ptr<StretchReader> NewStretchReader(const StretchOptions& options);

}  // namespace outrider
