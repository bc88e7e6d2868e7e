#include "server/api/request/request_sizes.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/engine/prediction.h"
#include "server/api/request/api_error.h"
#include "server/api/request/request_limits.h"

namespace outrider {
namespace {

// The API has a copy, and the engine has the group's and two in a sequence.
constexpr size_t kBytesOfAPromptToken = 4 * sizeof(TokenId);
// Its decoder, its counts and its entries in tables.
constexpr size_t kBytesOfAChoice = 1024;
// As JSON.
constexpr size_t kBytesOfAnId = 7;
constexpr size_t kBytesOfALogprob = 80;

size_t EscapedBytes(std::string_view text) {
  size_t bytes = text.size();
  for (const unsigned char byte : text) {
    const bool has_letter = byte == '\n' || byte == '\t' || byte == '"' || byte == '\\';
    bytes += has_letter ? 1 : byte < ' ' ? 5 : 0;
  }
  return bytes;
}

size_t CountPromptTokens(const CompletionRequest& request) {
  size_t tokens = 0;
  for (const Prompt& prompt : request.prompts) tokens += prompt.tokens.size();
  return tokens;
}

// Over all choices.
size_t EchoBytes(const CompletionRequest& request, const Tokenizer& tokenizer) {
  if (!request.response.echo) return 0;
  size_t bytes = 0;
  for (const Prompt& prompt : request.prompts) {
    bytes += prompt.echo ? EscapedBytes(*prompt.echo) : TextBytes(prompt.tokens, tokenizer);
  }
  return bytes * request.choices.n;
}

// The tokens that its answers will have at least, over all choices.
size_t CountSureTokens(const CompletionRequest& request, int context) {
  const Request& common = request.choices.common;
  const bool may_stop = !common.stop_tokens.empty() || request.answer.stop_strings;
  const int least = may_stop ? std::min(common.min_tokens, common.max_tokens) : common.max_tokens;
  size_t tokens = 0;
  for (const Prompt& prompt : request.prompts) {
    tokens += std::clamp<int64_t>(context - std::ssize(prompt.tokens), 0, least);
  }
  return tokens * request.choices.n;
}

void RequireAtMost(size_t total, size_t most, std::string_view what, const char* field) {
  if (total <= most) return;
  throw ApiError(400,
                 fmt::format("the prompts, n times each, come to {} {}, but a request may have {}",
                             total, what, most),
                 field);
}

}  // namespace

size_t PromptBytes(const CompletionRequest& request) {
  const Request& common = request.choices.common;
  size_t tokens = CountPromptTokens(request) + common.stop_tokens.size() + common.logit_bias.size();
  if (common.prediction) tokens += common.prediction->Tokens().size();
  size_t bytes = tokens * kBytesOfAPromptToken;
  for (const Prompt& prompt : request.prompts) bytes += prompt.echo ? prompt.echo->size() : 0;
  if (const StopList& stops = request.answer.stop_strings) {
    for (const std::string& stop : *stops) bytes += stop.size();
  }
  if (const auto& calls = request.response.message.calls; calls && calls->names) {
    for (const std::string& name : *calls->names) bytes += name.size();
  }
  size_t of_a_choice = kBytesOfAChoice;
  for (const auto& option : common.plugin_options)
    of_a_choice += sizeof(option) + option.first.size() + option.second.size();
  return bytes + of_a_choice * request.choices.Size();
}

size_t DescriptionBytes(const CompletionRequest& request, const Tokenizer& tokenizer) {
  size_t of_a_token = request.response.return_token_ids ? kBytesOfAnId : 0;
  size_t kept = 0;
  if (const std::optional<int> top = request.choices.common.prompt_logprobs) {
    of_a_token += (2 + *top) * kBytesOfALogprob;
    kept = sizeof(TokenLogprobs);
  }
  return EchoBytes(request, tokenizer) +
         CountPromptTokens(request) * (of_a_token * request.choices.n + kept);
}

size_t PieceBytes(const AnswerPiece& piece, const ResponseOptions& options) {
  const size_t of_a_logprob =
      sizeof(TokenLogprobs) + (2 + options.logprobs.value_or(0)) * kBytesOfALogprob;
  size_t of_sources = 0;
  for (const TokenSource& source : piece.sources) {
    of_sources += sizeof(source) + kBytesOfAnId + source.drafter.size();
  }
  return piece.text.size() + EscapedBytes(piece.text) + of_sources +
         piece.tokens.size() * (sizeof(TokenId) + (options.return_token_ids ? kBytesOfAnId : 0)) +
         piece.logprobs.size() * of_a_logprob;
}

size_t TextBytes(std::span<const TokenId> tokens, const Tokenizer& tokenizer) {
  size_t bytes = 0;
  for (const TokenId token : tokens) bytes += EscapedBytes(tokenizer.TokenBytes(token));
  return bytes;
}

void CheckTotals(const CompletionRequest& request, const TextModel& model) {
  const Request& common = request.choices.common;
  const size_t tokens = CountPromptTokens(request) * request.choices.n;
  RequireAtMost(request.choices.Size(), kMaxChoices, "choices", "prompt");
  RequireAtMost(tokens, kMaxPromptTokens, "tokens", "prompt");
  RequireAtMost(EchoBytes(request, model.tokenizer), kMaxEchoBytes, "bytes of echo", "echo");
  if (common.prompt_logprobs) {
    RequireAtMost(tokens * (2 + *common.prompt_logprobs), kMaxLogprobs, "prompt logprobs",
                  "prompt");
  }
  if (common.top_logprobs && !request.response.stream) {
    CheckHeldLogprobs(CountSureTokens(request, model.context), *common.top_logprobs);
  }
}

void CheckHeldLogprobs(size_t tokens, int alternatives) {
  if (tokens * (2 + alternatives) <= kMaxLogprobs) return;
  throw ApiError(
      400,
      fmt::format("the answers have over {} logprobs: stream them, or ask for fewer", kMaxLogprobs),
      "logprobs");
}

}  // namespace outrider
