// An API's own words for requests, answers and errors. All else is the same for every API.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "server/api/dialects/response_writer.h"

namespace outrider {

// A request, and what makes the writer of its response. Neither views the request's JSON.
struct DialectRequest {
  CompletionRequest request;
  std::function<std::unique_ptr<ResponseWriter>(ResponseFacts)> make_writer;
};

// Its functions are safe on any thread.
struct Dialect {
  // Of a response's id.
  std::string_view id_prefix;
  // All of a request but its `model` and `request_id`. Throws Error, fit to show to the client.
  DialectRequest (*read)(const Field& body, const TextModel& model);
  // The body of a response that is an error.
  std::string (*format_error)(const ApiError& error);
};

extern const Dialect kChatDialect;
extern const Dialect kCompletionsDialect;
extern const Dialect kResponsesDialect;
extern const Dialect kMessagesDialect;

// The JSON that tells the size of a request's prompt, which need not fit the context. They throw as
// Dialect::read does.
std::string CountResponsesTokens(const Field& body, const TextModel& model);
std::string CountMessagesTokens(const Field& body, const TextModel& model);

}  // namespace outrider
