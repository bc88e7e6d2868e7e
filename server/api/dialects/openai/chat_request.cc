#include "server/api/dialects/openai/chat_request.h"

#include <algorithm>
#include <boost/json/value.hpp>

#include "server/api/dialects/dialect.h"
#include "server/api/dialects/openai/completion_writer.h"
#include "server/api/dialects/openai/messages.h"
#include "server/api/dialects/openai/tool_fields.h"
#include "server/api/request/request_limits.h"

namespace outrider {
namespace {

constexpr int kDefaultCompletionTokens = 16;

std::optional<int> ReadLogprobs(Endpoint endpoint, const Field& body, int most) {
  const int top = body.FindInt("top_logprobs", 0, most).value_or(0);
  if (endpoint == Endpoint::kChat) {
    if (body.BoolOr("logprobs", false)) return top;
    if (top > 0) body.Require("top_logprobs").Refuse("needs logprobs to be true");
    return std::nullopt;
  }
  if (top > 0) body.Require("top_logprobs").Refuse("is for chat: give the number as logprobs");
  const std::optional<Field> field = body.Find("logprobs");
  if (!field || field->Json() == false) return std::nullopt;
  return field->Json() == true ? std::min(1, most) : field->Int(0, most);
}

ResponseOptions ReadResponseOptions(Endpoint endpoint, const Field& body, const TextModel& model) {
  ResponseOptions options{
      .endpoint = endpoint,
      .return_token_ids = body.BoolOr("return_token_ids", false),
      .return_token_sources = body.BoolOr("return_token_sources", false),
      .echo = body.BoolOr("echo", false),
      .logprobs = ReadLogprobs(endpoint, body, model.defaults.max_logprobs),
      .prompt_logprobs = body.FindInt("prompt_logprobs", 0, model.defaults.max_logprobs),
      .tokens_as_ids = body.BoolOr("return_tokens_as_token_ids", model.defaults.tokens_as_ids)};
  if (const auto stream_options = body.Find("stream_options")) {
    options.include_usage = stream_options->BoolOr("include_usage", false);
    options.continuous_usage = stream_options->BoolOr("continuous_usage_stats", false);
  }
  if (model.defaults.forces_usage) options.include_usage = options.continuous_usage = true;
  return options;
}

// Nothing for a chat with no limit but the server's.
std::optional<int> ReadMaxTokens(const Field& body, const ResponseOptions& response) {
  const bool chat = response.endpoint == Endpoint::kChat;
  std::optional<int> limit = chat ? std::nullopt : std::optional(kDefaultCompletionTokens);
  const int least = chat ? 1 : 0;
  for (const std::string_view key : {"max_tokens", "max_completion_tokens"}) {
    if (const std::optional<int> given = body.FindLimit(key, least)) limit = given;
  }
  return limit;
}

int ReadChoiceCount(const Field& body) {
  const int count = body.FindInt("n", 1, kMaxChoicesPerPrompt).value_or(1);
  if (body.FindInt("best_of", 0) > count) {
    body.Require("best_of").Refuse("is not supported above n");
  }
  return count;
}

template <Endpoint kEndpoint>
DialectRequest ReadCompletionBody(const Field& body, const TextModel& model) {
  return {ReadCompletionRequest(kEndpoint, body, model), MakeCompletionWriter};
}

}  // namespace

Conversation ReadChat(const Field& body, const TextModel& model) {
  ToolUse tools = ReadToolUse(body, model.defaults);
  return {ReadMessages(body.Require("messages")), std::move(tools)};
}

CompletionRequest ReadCompletionRequest(Endpoint endpoint, const Field& body,
                                        const TextModel& model) {
  Question question = {.format = body.Find("response_format"),
                       .stop = body.Find("stop"),
                       .response = ReadResponseOptions(endpoint, body, model)};
  question.max_tokens = ReadMaxTokens(body, question.response);
  question.n = ReadChoiceCount(body);
  question.response.as_functions = HasOlderFunctions(body);
  if (endpoint == Endpoint::kChat) {
    question.conversation = ReadChat(body, model);
  } else if (ReadToolUse(body, model.defaults).choice != ToolUse::Choice::kNone) {
    body.Require(question.response.as_functions ? "functions" : "tools").Refuse("is for chat");
  }
  return MakeCompletionRequest(std::move(question), body, model);
}

constexpr Dialect kChatDialect = {"chatcmpl-", ReadCompletionBody<Endpoint::kChat>,
                                  FormatCompletionError};
constexpr Dialect kCompletionsDialect = {"cmpl-", ReadCompletionBody<Endpoint::kCompletions>,
                                         FormatCompletionError};

}  // namespace outrider
