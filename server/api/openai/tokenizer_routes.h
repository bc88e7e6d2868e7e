#pragma once

#include <string>

#include "server/api/openai/field.h"
#include "server/text/text_model.h"

namespace outrider {

// Each turns a request's body into the JSON of its response. Safe on any thread. They throw Error,
// fit to show to the client.
std::string Tokenize(const Field& body, const TextModel& model);
std::string Detokenize(const Field& body, const TextModel& model);

}  // namespace outrider
