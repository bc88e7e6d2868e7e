// The words that GBNF and Lark have in common.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace outrider::ebnf {

enum class Notation { kGbnf, kLark };

// A position in a grammar's text, which must be valid UTF-8 and outlive it. A method that reads
// passes checkpoints, and throws Error with the line and column if the text is malformed.
class Scanner {
 public:
  explicit Scanner(std::string_view text);

  Notation GetNotation() const { return notation_; }
  std::string_view Rest() const { return text_.substr(place_); }
  bool Sees(std::string_view text) const { return Rest().starts_with(text); }
  bool SeesAnyOf(std::string_view characters) const;
  bool AtLineEnd() const { return Rest().empty() || SeesAnyOf("\r\n"); }
  size_t Place() const { return place_; }
  void GoBack(size_t place) { place_ = place; }
  int LineOf(size_t place) const;

  bool Take(std::string_view text);
  // These two skip comments too, and the first stops at the end of the line.
  void SkipBlanks();
  void SkipSpace();

  // Empty if there is none.
  std::string_view Name();
  std::optional<int> Count();
  // From its opening quote.
  std::u32string String();
  // One character of a class, which may be an escape.
  char32_t ClassMember();
  // The next character as it stands. Refuses the end of the line, in the name of `what` is open.
  char32_t Inside(std::string_view what);

  [[noreturn]] void Refuse(std::string_view problem) const { RefuseAt(place_, problem); }
  [[noreturn]] void RefuseAt(size_t place, std::string_view problem) const;
  [[noreturn]] void RefuseNext(std::string_view expected) const;

 private:
  char32_t Escape(std::string_view punctuation);
  char32_t Hexadecimal(size_t size);

  std::string_view text_;
  size_t place_ = 0;
  std::vector<size_t> line_starts_ = {0};
  Notation notation_ = Notation::kLark;
};

}  // namespace outrider::ebnf
