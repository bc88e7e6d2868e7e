// Applies all of a schema's keywords for numbers together. Both functions throw Error.
#pragma once

#include "server/text/grammar/rules.h"
#include "server/text/grammar/schema_document.h"

namespace outrider::schema {

// Gives false if no number fits.
json::value RewriteNumber(const Node& node, bool integer, Rules& rules);
bool NumberFits(const Node& node, const json::value& number);

}  // namespace outrider::schema
