// XGrammar's own parsers are not used for a client's text. They pass over lookahead, wrap large
// counts around, stop at U+0000, lack parts of llama.cpp's notation, and keep no lines.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "server/text/grammar/ebnf/productions.h"
#include "server/text/grammar/ebnf/scanner.h"

namespace outrider::ebnf {

// Both throw Error, and pass checkpoints.
Productions ParseGbnf(Scanner& scanner);
Productions ParseLark(Scanner& scanner);

// What the notations share: names, alternatives, groups and repeats. The scanner must outlive it.
class Parser {
 public:
  virtual ~Parser() = default;

 protected:
  static constexpr std::string_view kExpectedRule =
      "a rule, as `name ::= ...` in GBNF or `name: ...` in Lark";

  explicit Parser(Scanner& scanner) : scanner_(scanner) {}

  // What a repeat could follow. Nothing, with nothing read, where an alternative ends.
  virtual std::optional<Sequence> Atom() = 0;

  Scanner& In() { return scanner_; }
  Productions& Result() { return result_; }

  Choice Alternatives();
  // From after its opening bracket.
  Sequence Group(std::string_view closing);
  Sequence Repeated(Sequence body, int least, int most);
  // `name` must be part of the scanner's text, and `place` is where.
  Symbol Use(std::string_view name, size_t place);
  void Define(std::string_view name, size_t place, Choice alternatives);
  Sequence Text(std::u32string_view text);
  Symbol OneOf(const schema::CharacterSet& characters);
  Symbol AddTerminal(Terminal terminal);
  void RefuseTokens() const;
  Productions Finish(std::string_view root);

 private:
  struct Named {
    Symbol symbol;
    size_t first_place;
  };
  struct Counts {
    int least;
    int most;
  };

  void Skip();
  std::optional<Counts> Repeat();
  Counts CountsInBraces();
  Counts CountsAfterTilde();

  Scanner& scanner_;
  Productions result_;
  std::map<std::string_view, Named> names_;
  int depth_ = 0;
};

}  // namespace outrider::ebnf
