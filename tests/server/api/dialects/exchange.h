// Takes a request through a dialect, with a given text in place of the model's.
#pragma once

#include <boost/algorithm/string/split.hpp>
#include <boost/json/value.hpp>
#include <boost/test/unit_test.hpp>

#include "server/api/dialects/dialect.h"
#include "server/text/json.h"

namespace outrider::test {

struct ModelsText {
  // One for each step.
  std::vector<std::string> pieces;
  FinishReason finish = FinishReason::kStop;
  std::optional<std::string> stop_string;
};

inline std::string PromptFor(const Dialect& dialect, const boost::json::value& body,
                             const TextModel& model) {
  return model.tokenizer.Decode(dialect.read(Field(body), model).request.prompts[0].tokens, false);
}

// The data of each, but for "[DONE]". A named one must have its name as its `type`.
inline boost::json::array ParseEvents(const std::string& stream) {
  std::vector<std::string> lines;
  boost::split(lines, stream, [](char byte) { return byte == '\n'; });
  boost::json::array events;
  std::string name;
  for (const std::string& line : lines) {
    if (line.starts_with("event: ")) name = line.substr(7);
    if (!line.starts_with("data: {")) continue;
    const boost::json::value& event = events.emplace_back(ParseJson(line.substr(6)));
    if (!name.empty() && event.at("type") != name.c_str()) BOOST_ERROR(name << " has " << line);
  }
  return events;
}

// The response, or an array of its events if `body` asks for a stream.
inline boost::json::value Respond(const Dialect& dialect, const boost::json::value& body,
                                  const TextModel& model, const ModelsText& text) {
  DialectRequest read = dialect.read(Field(body), model);
  const auto writer = read.make_writer({.model = model,
                                        .options = read.request.response,
                                        .prompts = read.request.prompts,
                                        .max_tokens = read.request.choices.common.max_tokens});
  const AnswerCounts counts = {.tokens = 9, .cached_tokens = 2, .reasoning_tokens = 3};
  const bool streams = read.request.response.stream;
  std::string stream = streams ? writer->BeginStream() : "";
  AnswerPiece whole;
  for (const std::string& next : text.pieces) {
    AnswerPiece piece = {next, {2}};
    if (&next == &text.pieces.back()) piece = {next, {2}, {}, text.finish, text.stop_string};
    if (streams) stream += writer->Stream(0, piece, counts);
    whole.Append(piece);
  }
  if (streams) return ParseEvents(stream + writer->EndStream(counts));
  return ParseJson(writer->Whole({whole}, counts));
}

}  // namespace outrider::test
