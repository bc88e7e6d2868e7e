// Writes the responses of /v1/responses.
#pragma once

#include "server/api/dialects/response_writer.h"
#include "server/api/dialects/responses/responses_tools.h"

namespace outrider {

// `repeated` has the members that repeat the request, as JSON without the braces.
std::unique_ptr<ResponseWriter> MakeResponsesWriter(ClientTools tools, std::string repeated,
                                                    ResponseFacts facts);

std::string FormatResponsesError(const ApiError& error);

}  // namespace outrider
