#pragma once

#include <functional>
#include <string_view>

#include "runtime/checkpoint/json_field.h"
#include "server/text/tokenizer/split_pattern.h"

namespace outrider {

// Takes the pieces of a text in order. A piece lasts only for the call.
using PieceSink = std::function<void(std::string_view piece)>;

// A "Split" pre-tokenizer, which cuts text at delimiters. Immutable and thread-safe.
struct Splitter {
  // What becomes of a delimiter. Under kContiguous, a run of them is one piece.
  enum class Behavior { kIsolated, kRemoved, kMergedWithPrevious, kMergedWithNext, kContiguous };

  // Throws Error, naming the field.
  static Splitter Read(const JsonField& field);

  // Takes valid UTF-8. An empty piece stands for text that was removed. Throws as Scan does.
  void Split(std::string_view text, const PieceSink& sink) const;

  SplitPattern pattern;
  Behavior behavior = Behavior::kIsolated;
  // The delimiters are the stretches that the pattern does not match.
  bool invert = false;
};

}  // namespace outrider
