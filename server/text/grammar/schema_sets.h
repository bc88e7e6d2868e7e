#pragma once

#include "server/text/grammar/rules.h"
#include "server/text/grammar/schema_document.h"

namespace outrider::schema {

// Arrays that hold each of `literals`, which are EBNF, at most once, within the node's counts. A
// rule must remember which were written, so where there are too many such subsets, the values keep
// their order. Gives false if no array fits. Throws Error.
json::value RewriteSet(const Node& node, const std::vector<std::string>& literals,
                       std::string_view comma, Rules& rules);

}  // namespace outrider::schema
