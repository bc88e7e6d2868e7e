// Numbers, enums and counts, in the forms that XGrammar enforces exactly. All throw Error for what
// cannot be enforced.
#pragma once

#include <string_view>

#include "server/text/grammar/schema_document.h"

namespace outrider::schema {

// Gives false if no number fits.
json::value RewriteNumber(const Node& node, bool integer, Budget& budget);
// The values of its `enum` that its other keywords allow.
json::array AllowedValues(const Node& node);

void CheckLiteral(const Node& node, std::string_view text);

// Copies the keywords for a least and a most count, and returns whether any count fits.
bool CopyCounts(const Node& node, std::string_view least, std::string_view most, json::object& out);

}  // namespace outrider::schema
