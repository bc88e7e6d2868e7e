// `not`, `if` and dependencies, as choices between plain schemas. Both functions throw Error.
#pragma once

#include "server/text/grammar/schema_document.h"

namespace outrider::schema {

// Marks a branch that the client did not write, so that no error names it.
inline constexpr std::string_view kDerived = "x-derived";

// Takes those keywords out of the node, and returns schemas that say the same.
json::array TakeConditions(Document& document, Node& node);

// A schema for what `schema`, which lies within `parent`, does not accept. It throws Unenforceable
// for a keyword whose opposite no other keyword can say.
json::value Opposite(Document& document, const Node& parent, const json::value& schema);

}  // namespace outrider::schema
