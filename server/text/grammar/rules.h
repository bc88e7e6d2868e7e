#pragma once

#include <boost/json/value.hpp>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/grammar/automaton.h"

namespace outrider::schema {

// Rules of our own, in XGrammar's EBNF, for what its converter of schemas gets wrong or leaves out.
// Each method that adds rules returns the name of the first, and throws Unenforceable past a limit.
// Equal rules are shared.
class Rules {
 public:
  // In a rule's body, until it has a name.
  static constexpr std::string_view kItself = "\x01";

  Effort& GetEffort() { return effort_; }

  std::string Add(const std::string& body);
  // These two take a simplified automaton that is not empty.
  std::string Text(Automaton texts);
  std::string Number(const Automaton& texts);
  // JSON strings of at most `most` characters. Nothing if there is none.
  std::optional<std::string> String(const Automaton& contents, std::optional<int64_t> most);
  // The same with no quotes or escapes, and none of `barred`.
  std::optional<std::string> BareString(Automaton contents, std::optional<int64_t> most,
                                        const Automaton& barred);
  // Any number of texts, each written in one of these ways.
  std::string Loop(const std::vector<std::string>& ways);
  // The texts of at most `most` characters, of a rule that uses others only at its ends.
  std::string Counted(const std::string& rule, int64_t most);

  // A schema for XGrammar's converter that stands for a rule.
  static boost::json::value Reference(std::string_view name);
  static std::string NameIn(const boost::json::value& reference);
  // Resolves such references in what the converter has written, and appends the rules.
  std::string Complete(std::string_view ebnf) const;

 private:
  struct Spelling;

  std::string NewName(int64_t states);
  std::string Shared(const std::string& body, int64_t states);
  std::string States(const Automaton& automaton, const Spelling& spelling);

  Effort effort_;
  int names_ = 0;
  int64_t states_ = 0;
  // By their bodies; and the first rules of automata with cycles, by all of theirs.
  std::map<std::string, std::string> known_;
  std::string definitions_;
};

// In EBNF.
std::string ClassOf(const CharacterSet& characters);
std::string Literal(std::string_view text);

// A grammar for the texts that match as a whole, with the rule `root`. Throws Error.
std::string RegexGrammar(std::string_view regex);

}  // namespace outrider::schema
