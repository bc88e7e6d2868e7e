#pragma once

#include "outrider/request.h"
#include "server/generation/answer_decoder.h"
#include "server/generation/text_model.h"
#include "server/openai/field.h"

namespace outrider {

enum class Endpoint { kChat, kCompletions };

struct ResponseOptions {
  Endpoint endpoint = Endpoint::kChat;
  bool stream = false;
  // For a stream: usage in an event of its own at the end, and also in every event.
  bool include_usage = false;
  bool continuous_usage = false;
  bool return_token_ids = false;
};

struct CompletionRequest {
  // Valid for the engine, but without an id.
  Request request;
  AnswerOptions answer;
  ResponseOptions response;
};

// Reads all of a request but its `model`, rendering and tokenizing the prompt. Safe on any thread.
// Throws Error, fit to show to the client; an ApiError names the field.
CompletionRequest ReadCompletionRequest(Endpoint endpoint, const Field& body,
                                        const TextModel& model);

}  // namespace outrider
