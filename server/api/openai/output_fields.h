#pragma once

#include "server/api/openai/field.h"
#include "server/text/grammar/grammar_spec.h"

namespace outrider {

// Reads `response_format`, `structured_outputs` and their older names into the content of a spec,
// which has none if they ask for nothing. Throws an ApiError that names the field.
GrammarSpec ReadOutputFields(const Field& body);

}  // namespace outrider
