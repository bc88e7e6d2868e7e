#pragma once

#include "server/api/request/field.h"

namespace outrider {

// Throws an ApiError 400, naming the field, if `body` asks for something that OpenAI or vLLM offers
// and this server does not.
void RefuseUnsupportedFields(const Field& body);

// The same for a member under another API's `name`, which would be passed over in silence, unless
// `holder` has it under this API's `own` name too.
void RefuseMisnamed(const Field& holder, std::string_view name, std::string_view own);

}  // namespace outrider
