#pragma once

#include <boost/json/object.hpp>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "server/api/request/api_error.h"
#include "server/api/request/completion_request.h"

namespace outrider {

// What a response says besides its answers. `model` must outlive it.
struct ResponseFacts {
  int64_t PromptTokens() const;
  // A random one, as the model's form of call needs it.
  std::string NewCallId(std::string_view prefix) const;

  const TextModel& model;
  ResponseOptions options;
  std::string id;
  std::string model_name;
  // Seconds since 1970.
  int64_t created = 0;
  std::vector<Prompt> prompts;
  // Choices for each prompt.
  int n = 1;
  int max_tokens = 0;
};

// Writes one response in one API's words: either Whole, or as a stream, whose methods return
// server-sent events, or none. For one thread at a time.
class ResponseWriter {
 public:
  explicit ResponseWriter(ResponseFacts given) : facts(std::move(given)) {}
  virtual ~ResponseWriter() = default;

  // Before there is any token.
  virtual std::string BeginStream() { return ""; }
  // `counts` are the choice's own, with this piece.
  virtual std::string Stream(int choice, const AnswerPiece& piece, const AnswerCounts& counts) = 0;
  // What that API's clients take as a sign of life.
  virtual std::string KeepAlive() = 0;
  // One of these two ends a stream.
  virtual std::string EndStream(const AnswerCounts& total) = 0;
  virtual std::string FailStream(const ApiError& error) = 0;

  // The JSON for these answers, one for each choice.
  virtual std::string Whole(std::vector<AnswerPiece> answers, const AnswerCounts& total) = 0;

  // The memory that it takes to repeat, at its end, parts of the request and of the stream so far.
  virtual size_t HeldBytes() const { return 0; }

  ResponseFacts facts;
};

std::string RandomId(std::string_view prefix);

// `usage.speculation`.
boost::json::object FormatSpeculation(const AnswerCounts& counts);

// Serializes `object`, which is not empty, with further members that are JSON already.
std::string WithMembers(const boost::json::object& object, std::string_view members);

}  // namespace outrider
