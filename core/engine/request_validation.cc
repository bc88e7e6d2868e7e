#include "core/engine/request_validation.h"

#include <fmt/core.h>

#include <cmath>
#include <set>

#include "core/engine/prediction.h"

namespace outrider {
namespace {

template <typename Value>
void Require(bool holds, std::string_view field, std::string_view rule, Value value) {
  if (!holds) throw InvalidRequest(field, fmt::format("{} must be {}, not {}", field, rule, value));
}

void RequireCount(std::string_view field, size_t count, size_t most) {
  if (count <= most) return;
  throw InvalidRequest(field,
                       fmt::format("{} may have at most {} tokens, not {}", field, most, count));
}

void ValidateTokens(std::string_view field, const std::vector<TokenId>& tokens, int vocabulary) {
  for (const TokenId token : tokens) {
    if (token >= 0 && token < vocabulary) continue;
    throw InvalidRequest(field, fmt::format("the {}'s token id {} is outside the vocabulary of {}",
                                            field, token, vocabulary));
  }
}

void ValidatePrompt(const std::vector<TokenId>& prompt, int vocabulary, int context) {
  if (prompt.empty()) throw InvalidRequest("prompt", "the prompt is empty");
  if (std::ssize(prompt) >= context) {
    throw InvalidRequest(
        "prompt", fmt::format("the prompt has {} tokens, which leaves no room for an answer: this "
                              "model's maximum context length is {} tokens",
                              prompt.size(), context));
  }
  ValidateTokens("prompt", prompt, vocabulary);
}

void ValidateLogitBias(const std::vector<TokenBias>& biases, int vocabulary) {
  RequireCount("logit_bias", biases.size(), kMaxTokenBiases);
  TokenId previous = -1;
  for (const auto& [token, bias] : biases) {
    if (token <= previous || token >= vocabulary) {
      throw InvalidRequest(
          "logit_bias",
          fmt::format(
              "logit_bias has the token id {} twice, out of order, or outside the vocabulary of {}",
              token, vocabulary));
    }
    Require(std::abs(bias) <= 100, "logit_bias", "from -100 to 100", bias);
    previous = token;
  }
}

bool HasEveryToken(const std::vector<TokenId>& tokens, int vocabulary) {
  if (std::ssize(tokens) < vocabulary) return false;
  const std::set<TokenId> distinct(tokens.begin(), tokens.end());
  return std::distance(distinct.lower_bound(0), distinct.lower_bound(vocabulary)) == vocabulary;
}

void ValidateTop(std::string_view field, std::optional<int> top) {
  Require(!top || (*top >= 0 && *top <= kMaxTopLogprobs), field,
          fmt::format("from 0 to {}", kMaxTopLogprobs), top.value_or(0));
}

}  // namespace

void ValidateSampling(const SamplingSettings& settings) {
  const SamplingSettings& s = settings;
  // Far beyond this, different logits would tie in the filters.
  Require(s.temperature >= 0 && s.temperature <= 100, "temperature", "from 0 to 100",
          s.temperature);
  Require(s.top_p > 0 && s.top_p <= 1, "top_p", "above 0 and at most 1", s.top_p);
  Require(s.min_p >= 0 && s.min_p <= 1, "min_p", "from 0 to 1", s.min_p);
  Require(s.top_k >= 0, "top_k", "0 or more", s.top_k);
  Require(std::isfinite(s.repetition_penalty) && s.repetition_penalty > 0, "repetition_penalty",
          "above 0", s.repetition_penalty);
  Require(std::abs(s.frequency_penalty) <= 2, "frequency_penalty", "from -2 to 2",
          s.frequency_penalty);
  Require(std::abs(s.presence_penalty) <= 2, "presence_penalty", "from -2 to 2",
          s.presence_penalty);
}

void ValidateRequest(const RequestGroup& group, int vocabulary, int context) {
  Require(group.Size() > 0, "n", "at least 1", group.Size());
  for (const auto& prompt : group.prompts) ValidatePrompt(prompt, vocabulary, context);
  const Request& request = group.common;
  if (request.prediction) ValidateTokens("prediction", request.prediction->Tokens(), vocabulary);
  ValidateSampling(request.sampling);
  ValidateLogitBias(request.logit_bias, vocabulary);
  ValidateTop("top_logprobs", request.top_logprobs);
  ValidateTop("prompt_logprobs", request.prompt_logprobs);
  RequireCount("stop_token_ids", request.stop_tokens.size(), kMaxStopTokens);
  Require(request.min_tokens >= 0, "min_tokens", "0 or more", request.min_tokens);
  // A grammar may leave nothing but a stop token.
  Require(request.min_tokens == 0 || !request.constraint, "min_tokens", "0 with structured output",
          request.min_tokens);
  Require(request.min_tokens == 0 || !HasEveryToken(request.stop_tokens, vocabulary), "min_tokens",
          "0 when every token is a stop token", request.min_tokens);
  Require(request.max_tokens >= 1, "max_tokens", "at least 1", request.max_tokens);
  const int draft_tokens = request.max_draft_tokens.value_or(0);
  Require(draft_tokens >= 0, "max_draft_tokens", "0 or more", draft_tokens);
}

}  // namespace outrider
