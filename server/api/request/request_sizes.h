// The host memory that a request takes, as docs/operating.md states it.
#pragma once

#include <cstddef>
#include <span>

#include "server/api/request/completion_request.h"

namespace outrider {

// What the API and the engine hold of it while it runs or waits.
size_t PromptBytes(const CompletionRequest& request);

// The part of its reply that repeats or describes its prompts, which is known beforehand.
size_t DescriptionBytes(const CompletionRequest& request, const Tokenizer& tokenizer);

// What a piece adds to a reply that is not streamed, as it is kept and then as JSON.
size_t PieceBytes(const AnswerPiece& piece, const ResponseOptions& options);

// The text of these tokens, inside a JSON string.
size_t TextBytes(std::span<const TokenId> tokens, const Tokenizer& tokenizer);

// Throws an ApiError 400 if the request is sure to pass one of request_limits.h's totals.
void CheckTotals(const CompletionRequest& request, const TextModel& model);
// The same for the logprobs of this many tokens, in a reply that is not streamed.
void CheckHeldLogprobs(size_t tokens, int alternatives);

}  // namespace outrider
