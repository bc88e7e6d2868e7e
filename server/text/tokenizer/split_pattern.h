#pragma once

#include <functional>
#include <memory>
#include <string_view>

namespace outrider {

// Takes the pieces of a text in order. A piece lasts only for the call.
using PieceSink = std::function<void(std::string_view piece)>;

// A regular expression from tokenizer.json, which is in Oniguruma's dialect, run by PCRE2.
// Immutable and thread-safe; copies share the compiled code.
class SplitPattern {
 public:
  // Throws Error if the pattern is malformed, or uses syntax that the two dialects read
  // differently.
  explicit SplitPattern(std::string_view pattern);

  // Cuts valid UTF-8 before and after every match. No piece is empty. Throws Error if one match
  // backtracks out of all proportion to the text.
  void Split(std::string_view text, const PieceSink& sink) const;

 private:
  struct Compiled;

  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace outrider
