#pragma once

#include <compare>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include "server/text/grammar/patterns.h"
#include "server/text/grammar/rules.h"
#include "server/text/grammar/schema_document.h"

namespace outrider::schema {

// How a value is written where strings have no quotes or escapes.
struct Bare {
  auto operator<=>(const Bare&) const = default;

  // Those that its reader expects. No string is written that looks like another of them.
  Types types;
  // A regular expression for what no string may hold.
  std::string barred;
};

// Applies all of a schema's keywords for strings together. The rules must outlive it. Each method
// throws Error.
class Strings {
 public:
  explicit Strings(Rules& rules) : rules_(rules) {}

  // Gives false if no string fits.
  json::value Rewrite(const Node& node, const std::optional<Bare>& bare);
  bool IsBarred(std::string_view text, const Bare& bare);
  bool Fits(const Node& node, std::string_view text);
  bool Matches(std::string_view pattern, std::string_view text, Dialects dialects);

 private:
  json::value Write(const Node& node, Match match, const std::optional<Bare>& bare);
  const Automaton& Barred(const Bare& bare);
  const Automaton& Pattern(std::string_view pattern, Match match, Dialects dialects);

  Rules& rules_;
  std::map<std::tuple<std::string, Match, Dialects>, Automaton> patterns_;
  // By the keywords' JSON.
  std::map<std::pair<std::string, std::optional<Bare>>, json::value> rewritten_;
};

}  // namespace outrider::schema
