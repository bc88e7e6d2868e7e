// Writes log-probabilities in the three shapes that OpenAI and vLLM have for them.
#pragma once

#include <boost/json/fwd.hpp>
#include <cstdint>
#include <span>
#include <string_view>

#include "outrider/sampler.h"
#include "server/text/tokenizer/tokenizer.h"

namespace outrider {

struct LogprobsFormat {
  // `logprobs` of a chat.
  boost::json::object ForChat(std::span<const TokenLogprobs> logprobs) const;

  // `logprobs` of a completion, with nothing in it yet.
  static boost::json::object ForCompletion();
  // These add to that. `offset` counts the characters of the choice's text, and they advance it.
  // `text` is the prompt as it is echoed, and `logprobs` begin at its second token.
  void AddPrompt(std::span<const TokenId> tokens, std::string_view text,
                 std::span<const TokenLogprobs> logprobs, int64_t& offset,
                 boost::json::object& completion) const;
  void AddAnswer(std::span<const TokenLogprobs> logprobs, int64_t& offset,
                 boost::json::object& completion) const;

  // vLLM's `prompt_logprobs`.
  boost::json::array ForPrompt(std::span<const TokenLogprobs> logprobs) const;

  const Tokenizer& tokenizer;
  // How many alternatives to list for each token. The engine may have given more.
  int top = 0;
  bool tokens_as_ids = false;
  bool skip_special_tokens = true;
};

}  // namespace outrider
