#pragma once

#include <string>

#include "server/api/request/field.h"
#include "server/text/text_model.h"

namespace outrider {

// Each turns a request's body into the JSON of its response. Safe on any thread. They throw Error,
// fit to show to the client.
std::string Tokenize(const Field& body, const TextModel& model);
std::string Detokenize(const Field& body, const TextModel& model);

// The JSON of /tokenizer_info: the special tokens by their roles, and the chat template.
std::string DescribeTokenizer(const TextModel& model);

}  // namespace outrider
