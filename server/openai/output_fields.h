#pragma once

#include "server/grammar/grammar_spec.h"
#include "server/openai/field.h"

namespace outrider {

// Reads `response_format`, `structured_outputs` and their older names into the content of a spec,
// which has none if they ask for nothing. Throws an ApiError that names the field.
GrammarSpec ReadOutputFields(const Field& body);

}  // namespace outrider
