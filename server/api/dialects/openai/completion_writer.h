// Writes the responses of /v1/chat/completions and /v1/completions.
#pragma once

#include "server/api/dialects/response_writer.h"

namespace outrider {

std::unique_ptr<ResponseWriter> MakeCompletionWriter(ResponseFacts facts);

// In vLLM's shape, whose `code` is the status.
std::string FormatCompletionError(const ApiError& error);

}  // namespace outrider
