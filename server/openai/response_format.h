#pragma once

#include <boost/json/fwd.hpp>
#include <cstdint>
#include <string>
#include <vector>

#include "server/generation/answer_decoder.h"
#include "server/openai/api_error.h"
#include "server/openai/completion_request.h"

namespace outrider {

// Writes the JSON of one request's response.
struct ResponseFormat {
  // The response to a request that is not streamed.
  std::string Whole(const AnswerPiece& answer, const AnswerCounts& counts) const;

  // The events of a stream.
  std::string Event(const AnswerPiece& piece, const AnswerCounts& counts, bool first) const;
  std::string UsageEvent(const AnswerCounts& counts) const;

  ResponseOptions options;
  std::string id;
  std::string model;
  // Seconds since 1970.
  int64_t created = 0;
  std::vector<TokenId> prompt;
};

std::string FormatError(const ApiError& error);

// `root` is the folder or hub name that each of `names` stands for.
std::string FormatModelList(const std::vector<std::string>& names, const std::string& root,
                            int context, int64_t created);

}  // namespace outrider
