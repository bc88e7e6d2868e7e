#pragma once

#include <boost/json/object.hpp>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/api/openai/api_error.h"
#include "server/api/openai/completion_request.h"
#include "server/text/answer/answer_decoder.h"
#include "server/text/text_model.h"

namespace outrider {

// Where one choice stands in its response.
struct ChoiceCursor {
  int index = 0;
  int prompt = 0;
  // ResponseFormat keeps the rest.
  std::optional<MessageParser> parser;
  int calls = 0;
  bool begun = false;
  int64_t text_offset = 0;
};

// Writes the JSON of one request's response.
struct ResponseFormat {
  // Adds the choice's next piece to `response`, which begins as Envelope. A response that is not
  // streamed has one piece of each choice, and an event has one piece.
  void AddPiece(const AnswerPiece& piece, ChoiceCursor& cursor,
                boost::json::object& response) const;
  boost::json::object Envelope() const;
  int64_t PromptTokens() const;

  const TextModel& model;
  ResponseOptions options;
  std::string id;
  std::string model_name;
  // Seconds since 1970.
  int64_t created = 0;
  std::vector<Prompt> prompts;
};

boost::json::object FormatUsage(int64_t prompt_tokens, const AnswerCounts& counts);

std::string FormatError(const ApiError& error);

// `root` is the folder or hub name that each of `names` stands for.
std::string FormatModelList(const std::vector<std::string>& names, const std::string& root,
                            int context, int64_t created);

}  // namespace outrider
