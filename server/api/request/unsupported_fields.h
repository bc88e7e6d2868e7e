#pragma once

#include "server/api/request/field.h"

namespace outrider {

// Throws an ApiError 400, naming the field, if `body` asks for something that OpenAI or vLLM offers
// and this server does not.
void RefuseUnsupportedFields(const Field& body);

}  // namespace outrider
