// Reads the requests of /v1/chat/completions and /v1/completions. Both functions are safe on any
// thread, and throw Error, fit to show to the client.
#pragma once

#include "server/api/request/completion_request.h"

namespace outrider {

Conversation ReadChat(const Field& body, const TextModel& model);

// All of a request but its `model` and `request_id`.
CompletionRequest ReadCompletionRequest(Endpoint endpoint, const Field& body,
                                        const TextModel& model);

}  // namespace outrider
