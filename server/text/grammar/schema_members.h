#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/grammar/rules.h"
#include "server/text/grammar/schema_document.h"

namespace outrider::schema {

// Gives a rewritten schema a rule, and returns its name.
using NameRule = std::function<std::string(json::value)>;

// How a notation other than JSON's writes an object's members, in EBNF.
struct MemberNotation {
  // Takes a listed key's text.
  std::function<std::string(std::string_view key)> key;
  // Takes a key's EBNF, and the rewritten schema of its value.
  std::function<std::string(const std::string& key, const json::value& value)> member;
  // May be empty.
  std::string separator;
};

// The rule for the members of a rewritten object: the listed ones in its order, and then others.
std::string WriteMembers(const json::object& rewritten, const MemberNotation& notation,
                         const NameRule& name, Rules& rules);

}  // namespace outrider::schema
