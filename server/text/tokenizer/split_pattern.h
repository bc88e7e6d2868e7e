#pragma once

#include <functional>
#include <memory>
#include <string_view>

namespace outrider {

// A regular expression from tokenizer.json, which is in Oniguruma's dialect, run by PCRE2.
// Immutable and thread-safe; copies share the compiled code.
class SplitPattern {
 public:
  using SpanSink = std::function<void(std::string_view span, bool is_match)>;

  // Throws Error if the pattern is malformed, or uses syntax that the two dialects read
  // differently.
  explicit SplitPattern(std::string_view pattern);

  static SplitPattern Literal(std::string_view text);

  // Gives the matches in valid UTF-8, and the stretches around them, in order. Only a match may be
  // empty. Throws Error if one backtracks out of all proportion to the text.
  void Scan(std::string_view text, const SpanSink& sink) const;

 private:
  struct Compiled;

  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace outrider
