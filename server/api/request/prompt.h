#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "outrider/sampler.h"
#include "server/api/request/conversation.h"
#include "server/api/request/field.h"
#include "server/text/text_model.h"

namespace outrider {

struct Prompt {
  std::vector<TokenId> tokens;
  // What `echo` puts before the answer. Nothing means the text of the tokens.
  std::optional<std::string> echo;
  // kNone unless the server parses thinking.
  Thinking thinking = Thinking::kNone;
  // If they were asked for, they come with its first choice's first token.
  std::vector<TokenLogprobs> logprobs;
};

// With kMustFit, a text that is far longer than the context is refused once a part of it shows so.
enum class PromptLength { kMustFit, kAny };

// What a request's body asks the model to continue. All throw Error, fit to show to the client.

// `body` has the template's variables, and whether to think, in any API's words.
Prompt ReadChatPrompt(Conversation conversation, const Field& body, const TextModel& model,
                      PromptLength length);
// At least one.
std::vector<Prompt> ReadCompletionPrompts(const Field& body, const TextModel& model,
                                          PromptLength length);

// In the words that agents and their libraries look for, to then shorten their conversation.
void RequireRoomForAnswer(const Prompt& prompt, const TextModel& model);

// The field `prediction`, as far as an answer could reach. Null if it is absent.
std::shared_ptr<const Prediction> ReadPrediction(const Field& body, const TextModel& model);

// Reads an array of the model's token ids.
std::vector<TokenId> ReadTokenIds(const Field& field, const TextModel& model);

}  // namespace outrider
