#pragma once

#include <map>
#include <optional>
#include <string>

#include "server/text/grammar/schema_document.h"

namespace outrider::schema {

// Rewrites the schemas of strings. Those with a length get rules of our own: XGrammar's allow
// control characters but no escapes, and their masks take twenty times as long.
class Strings {
 public:
  // Gives false if no string fits. Throws Error.
  json::value Rewrite(const Node& node, Budget& budget);
  // Puts those rules into the EBNF that XGrammar has made of the rewritten schema.
  std::string Complete(std::string ebnf) const;

 private:
  // Each returns the name of a rule for the rest of a string, its closing quote included.
  std::string Rest(int64_t least, std::optional<int64_t> more);
  std::string RestUpTo(std::optional<int64_t> most);

  std::map<std::string, std::string> rules_;
};

// What the schema has for a string's pattern, as XGrammar takes it. Throws Error.
std::string RewritePattern(const Node& node, std::string_view pattern, Budget& budget);

}  // namespace outrider::schema
