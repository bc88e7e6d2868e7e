// What a request asks of the engine, whichever API it came by.
#pragma once

#include <optional>
#include <vector>

#include "core/engine/request_group.h"
#include "server/api/request/field.h"
#include "server/api/request/prompt.h"
#include "server/text/answer/answer_decoder.h"
#include "server/text/answer/message_parser.h"
#include "server/text/grammar/grammar_spec.h"
#include "server/text/text_model.h"

namespace outrider {

enum class Endpoint { kChat, kCompletions };

struct ResponseOptions {
  Endpoint endpoint = Endpoint::kChat;
  bool stream = false;
  // For a stream: usage in an event of its own at the end, and also in every event.
  bool include_usage = false;
  bool continuous_usage = false;
  bool return_token_ids = false;
  bool return_token_sources = false;
  bool echo = false;
  // If set, how many alternatives `logprobs` and `prompt_logprobs` list for each token.
  std::optional<int> logprobs;
  std::optional<int> prompt_logprobs;
  bool tokens_as_ids = false;
  bool skip_special_tokens = true;
  // For a chat.
  MessageOptions message;
  bool include_reasoning = true;
  // As at OpenAI, the call of a function that the request named finishes with "stop".
  bool names_function = false;
  // The tools came as `functions`, so a call goes back as `function_call`.
  bool as_functions = false;
};

// What each API says in fields of its own. It views the request's JSON.
struct Question {
  // Nothing for a completion, which has a `prompt`.
  std::optional<Conversation> conversation;
  // As `response_format`.
  std::optional<Field> format;
  // A string, or an array of them.
  std::optional<Field> stop;
  // Nothing for no limit but the server's.
  std::optional<int> max_tokens;
  int n = 1;
  ResponseOptions response;
};

struct CompletionRequest {
  std::vector<Prompt> prompts;
  // Valid for the engine, but without ids.
  RequestGroup choices;
  // If there is one, it is yet to be compiled into the choices' constraint.
  std::optional<GrammarSpec> grammar;
  AnswerOptions answer;
  ResponseOptions response;
};

// Adds the fields that all APIs share, such as those of sampling, and renders and tokenizes the
// prompts. Safe on any thread. Throws Error, fit to show to the client; an ApiError names the
// field.
CompletionRequest MakeCompletionRequest(Question question, const Field& body,
                                        const TextModel& model);

}  // namespace outrider
