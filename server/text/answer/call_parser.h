#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/answer/markup.h"
#include "server/text/answer/message_piece.h"

namespace outrider {

struct CallOptions {
  CallForm form = CallForm::kHermes;
  // Of the tools. A call of any other name is content.
  std::shared_ptr<const std::set<std::string>> names;
  // If not, calls after the first are dropped.
  bool several = true;
  // Whether a call may follow content, which the Llama form never allows.
  bool after_content = true;
};

// Finds tool calls in an answer's text. A call comes out whole, once its JSON has closed, and one
// that is malformed or cut off comes out as content. Space around calls is dropped, and a newline
// parts the content before them from that after.
class CallParser {
 public:
  explicit CallParser(CallOptions options) : options_(std::move(options)) {}

  void Push(std::string_view text, bool last, MessagePiece& piece);

 private:
  enum class Place { kText, kCall, kCallEnd, kOnlyContent };

  // How far a call's JSON has been read. Offsets are into held_.
  struct Scan {
    size_t begin = 0;
    size_t next = 0;
    int depth = 0;
    bool in_string = false;
    bool escaped = false;
    // The outermost braces, and the colons and commas between them.
    std::vector<size_t> marks;
  };

  // Each returns whether it has moved on to another place.
  bool ReadText(bool last, MessagePiece& piece);
  bool ReadLeadingText(bool last);
  bool ReadCall(bool last, MessagePiece& piece);
  bool ReadCallEnd(bool last);
  bool ScanToClose();
  std::optional<ToolCall> ParseCall() const;
  void BeginCall(size_t offset);
  void Release(size_t bytes, MessagePiece& piece);

  CallOptions options_;
  Place place_ = Place::kText;
  std::string held_;
  Scan scan_;
  int calls_ = 0;
  // With nothing but space since.
  bool follows_call_ = false;
  bool has_content_ = false;
};

}  // namespace outrider
