#include "core/request_validation.h"

#include <fmt/core.h>

#include <cmath>
#include <string_view>

#include "outrider/error.h"

namespace outrider {
namespace {

template <typename Value>
void Require(bool holds, std::string_view field, std::string_view rule, Value value) {
  if (!holds) throw Error(fmt::format("{} must be {}, not {}", field, rule, value));
}

}  // namespace

void ValidateRequest(const Request& request, int vocabulary, int context) {
  if (request.prompt.empty()) throw Error("the prompt is empty");
  if (std::ssize(request.prompt) >= context) {
    throw Error(
        fmt::format("the prompt has {} tokens, which leaves no room for an answer in the "
                    "maximum context length of {}",
                    request.prompt.size(), context));
  }
  for (const TokenId token : request.prompt) {
    if (token < 0 || token >= vocabulary) {
      throw Error(fmt::format("the prompt's token id {} is outside the vocabulary of {}", token,
                              vocabulary));
    }
  }
  const SamplingSettings& s = request.sampling;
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
  const int top = request.top_logprobs.value_or(0);
  Require(top >= 0 && top <= kMaxTopLogprobs, "top_logprobs",
          fmt::format("from 0 to {}", kMaxTopLogprobs), top);
  Require(request.max_tokens >= 1, "max_tokens", "at least 1", request.max_tokens);
  const int draft_tokens = request.max_draft_tokens.value_or(0);
  Require(draft_tokens >= 0, "max_draft_tokens", "0 or more", draft_tokens);
}

}  // namespace outrider
