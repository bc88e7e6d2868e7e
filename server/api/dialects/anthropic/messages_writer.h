// Writes the responses of /v1/messages.
#pragma once

#include "server/api/dialects/response_writer.h"

namespace outrider {

std::unique_ptr<ResponseWriter> MakeMessagesWriter(ResponseFacts facts);

std::string FormatMessagesError(const ApiError& error);

}  // namespace outrider
