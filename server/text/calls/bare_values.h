// Values in a form of call that gives strings no quotes, so that only the types that a value may
// have tell `12` from "12". Any other type is in JSON, or as Python prints it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/text/json_types.h"

namespace outrider {

struct PythonWord {
  std::string_view python;
  std::string_view json;
  schema::Types type;
};

inline constexpr PythonWord kPythonWords[] = {{"True", "true", schema::kBoolean},
                                              {"False", "false", schema::kBoolean},
                                              {"None", "null", schema::kNull}};

// The value's JSON, with its numbers and spaces as written. Nothing if it is a string: one that
// spells no other of `types`, or else, if they have no string, no other value at all.
std::optional<std::string> JsonUnlessString(std::string_view text, schema::Types types);

// Whether every text that begins so is a string.
bool MustBeString(std::string_view beginning, schema::Types types);

// A regular expression for all the texts that are no strings, and some more, if `types` has
// strings. Each of its alternatives follows a bar.
std::string PatternOfOtherTypes(schema::Types types);

}  // namespace outrider
