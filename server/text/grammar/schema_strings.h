#pragma once

#include <map>
#include <string>
#include <string_view>
#include <tuple>

#include "server/text/grammar/patterns.h"
#include "server/text/grammar/rules.h"
#include "server/text/grammar/schema_document.h"

namespace outrider::schema {

// Applies all of a schema's keywords for strings together. The rules must outlive it. Each method
// throws Error.
class Strings {
 public:
  explicit Strings(Rules& rules) : rules_(rules) {}

  // Gives false if no string fits.
  json::value Rewrite(const Node& node);
  bool Fits(const Node& node, std::string_view text);
  bool Matches(std::string_view pattern, std::string_view text, Dialects dialects);

 private:
  json::value Write(const Node& node, Match match);
  const Automaton& Pattern(std::string_view pattern, Match match, Dialects dialects);

  Rules& rules_;
  std::map<std::tuple<std::string, Match, Dialects>, Automaton> patterns_;
  // By the keywords' JSON.
  std::map<std::string, json::value> rewritten_;
};

}  // namespace outrider::schema
