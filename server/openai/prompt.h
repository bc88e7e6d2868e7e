#pragma once

#include <vector>

#include "server/generation/text_model.h"
#include "server/openai/field.h"

namespace outrider {

// The tokens that a request's body asks the model to continue. Both throw Error, fit to show to
// the client.
std::vector<TokenId> ReadChatPrompt(const Field& body, const TextModel& model);
std::vector<TokenId> ReadCompletionPrompt(const Field& body, const TextModel& model);

// Reads an array of the model's token ids.
std::vector<TokenId> ReadTokenIds(const Field& field, const TextModel& model);

}  // namespace outrider
