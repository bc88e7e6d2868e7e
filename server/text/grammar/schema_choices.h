#pragma once

#include <vector>

#include "server/text/grammar/schema_document.h"

namespace outrider::schema {

// The branches of a node's `anyOf` or `oneOf`, each with the node's other keywords. Those of
// a `oneOf` are narrowed until they cannot overlap. Throws Error where that fails.
std::vector<Node> Branches(Document& document, const Node& node);

}  // namespace outrider::schema
