// The parts of a schema that hold no other schema, in the forms that XGrammar enforces exactly.
// Each gives false if no value fits, and throws Error for what cannot be enforced.
#pragma once

#include <string_view>

#include "server/grammar/schema_document.h"

namespace outrider::schema {

json::value RewriteNumber(const Node& node, bool integer);
json::value RewriteString(const Node& node);
// The values of its `enum` that its other keywords allow.
json::array AllowedValues(const Node& node);

// Copies the keywords for a least and a most count, and returns whether any count fits.
bool CopyCounts(const Node& node, std::string_view least, std::string_view most, json::object& out);

// Throws Error if it is past the limits.
void CheckRegexSize(std::string_view regex);

}  // namespace outrider::schema
