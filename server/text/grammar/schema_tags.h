#pragma once

#include <string>
#include <string_view>

#include "server/text/calls/argument_types.h"
#include "server/text/grammar/rules.h"
#include "server/text/grammar/schema_members.h"
#include "server/text/grammar/schema_strings.h"

namespace outrider::schema {

// One tool's arguments, in a form of call that puts each between tags. It allows only what that
// form's reader takes for the same value. The tags, the rules and the strings must outlive it.
class TaggedArguments {
 public:
  TaggedArguments(const ArgumentTags& tags, const json::value& parameters, Rules& rules,
                  Strings& strings)
      : tags_(tags), types_(parameters), rules_(rules), strings_(strings) {}

  // Throws Error, at `object`, for a key that cannot be written.
  Bare ValueOf(const Node& object, std::string_view key) const;
  // These two are for keys that are not in Listed.
  Bare OtherKey() const;
  Bare OtherValue() const { return ValueWith(types_.OfOthers()); }
  const ArgumentTypes::ByKey& Listed() const { return types_.Listed(); }

  // The rule for a rewritten object, whose keys and values were rewritten as the above say.
  std::string Write(const json::object& rewritten, const NameRule& name) const;

 private:
  Bare ValueWith(Types types) const;
  std::string Argument(const std::string& key, const json::value& value,
                       const NameRule& name) const;

  const ArgumentTags& tags_;
  ArgumentTypes types_;
  Rules& rules_;
  Strings& strings_;
};

// EBNF for each way to write a listed value bare. None, if it would be read as another.
std::vector<std::string> BareLiterals(const Node& node, const json::value& value, const Bare& bare,
                                      Strings& strings);

}  // namespace outrider::schema
