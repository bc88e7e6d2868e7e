#pragma once

#include <vector>

#include "server/text/grammar/schema_document.h"

namespace outrider::schema {

// The branches of a node's `anyOf` or `oneOf`, each with the node's other keywords. A grammar
// cannot tell that only one branch matches, so a `oneOf` whose branches may overlap throws Error.
std::vector<Node> Branches(Document& document, const Node& node);

}  // namespace outrider::schema
