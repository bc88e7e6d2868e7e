#pragma once

#include <optional>
#include <vector>

#include "outrider/request.h"
#include "server/generation/answer_decoder.h"
#include "server/generation/message_parser.h"
#include "server/generation/text_model.h"
#include "server/grammar/grammar_spec.h"
#include "server/openai/field.h"
#include "server/openai/prompt.h"

namespace outrider {

enum class Endpoint { kChat, kCompletions };

struct ResponseOptions {
  Endpoint endpoint = Endpoint::kChat;
  bool stream = false;
  // For a stream: usage in an event of its own at the end, and also in every event.
  bool include_usage = false;
  bool continuous_usage = false;
  bool return_token_ids = false;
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
};

struct CompletionRequest {
  std::vector<Prompt> prompts;
  // For each prompt in turn, its n choices. Valid for the engine, but without ids.
  std::vector<Request> choices;
  // If there is one, it is yet to be compiled into each choice's constraint.
  std::optional<GrammarSpec> grammar;
  AnswerOptions answer;
  ResponseOptions response;
};

// Reads all of a request but its `model` and `request_id`, rendering and tokenizing the prompts.
// Safe on any thread. Throws Error, fit to show to the client; an ApiError names the field.
CompletionRequest ReadCompletionRequest(Endpoint endpoint, const Field& body,
                                        const TextModel& model);

}  // namespace outrider
