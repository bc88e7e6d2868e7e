#pragma once

#include "server/api/request/field.h"
#include "server/text/grammar/grammar_spec.h"

namespace outrider {

// Reads an API's own `format`, such as `response_format`, and `structured_outputs` with its older
// names, into the content of a spec. That has none if they ask for nothing. Throws an ApiError that
// names the field.
GrammarSpec ReadOutputFields(const Field& body, const std::optional<Field>& format);

}  // namespace outrider
