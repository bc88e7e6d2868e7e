// Whatever a body holds, it gives requests that the engine takes, or an error for the client.
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/test/unit_test.hpp>

#include "core/engine/request_validation.h"
#include "server/api/openai/api_error.h"
#include "server/api/openai/completion_request.h"
#include "server/api/openai/response_format.h"
#include "server/api/openai/tokenizer_routes.h"
#include "tests/server/api/openai/byte_model.h"
#include "tests/support/mutations.h"

namespace outrider {
namespace {

namespace json = boost::json;

constexpr std::string_view kFullBody = R"({
  "prompt": ["hi", [1, 2]], "tokens": [104, 240],
  "messages": [{"role": "user", "content": [{"type": "text", "text": "hi"}],
                "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}],
  "n": 2, "best_of": null, "max_tokens": 9, "max_completion_tokens": null, "min_tokens": 1,
  "temperature": 0.5, "top_p": 0.5, "top_k": 3, "min_p": 0.1, "seed": 7, "logit_bias": {"5": 1},
  "repetition_penalty": 1.5, "frequency_penalty": 1, "presence_penalty": 1, "stop": ["a"],
  "stop_token_ids": [7], "ignore_eos": true, "echo": true, "logprobs": true, "top_logprobs": 0,
  "prompt_logprobs": 1, "stream_options": {"include_usage": true}, "truncate_prompt_tokens": 30,
  "continue_final_message": false, "chat_template_kwargs": {"extra": 1}, "documents": [],
  "speculation": {"max_draft_tokens": 1}, "tools": [], "return_token_strs": true})";

// Returns whether `read` took the body.
template <typename Read>
bool Takes(const Read& read) {
  try {
    read();
    return true;
  } catch (const ApiError& error) {
    BOOST_TEST(error.Status() == 400);
    BOOST_TEST(json::parse(FormatError(error)).at("error").at("message") == error.what());
    return false;
  }
}

BOOST_AUTO_TEST_CASE(RandomBodiesAreValidOrRefused) {
  const TextModel model = test::ByteModel(64);
  const json::value full = json::parse(kFullBody);
  test::Dice dice;
  int taken = 0;
  constexpr int kTrials = 6000;
  for (int trial = 0; trial < kTrials; ++trial) {
    const json::value body = test::MutateJson(full, dice);
    BOOST_TEST_CONTEXT(json::serialize(body)) {
      const Endpoint endpoint = trial % 2 == 0 ? Endpoint::kChat : Endpoint::kCompletions;
      CompletionRequest completion;
      if (Takes([&] { completion = ReadCompletionRequest(endpoint, Field(body), model); })) {
        ++taken;
        BOOST_TEST(completion.choices.prompts.size() == completion.prompts.size());
        BOOST_CHECK_NO_THROW(ValidateRequest(completion.choices, model.vocabulary, model.context));
      }
      Takes([&] { BOOST_TEST(json::parse(Tokenize(Field(body), model)).is_object()); });
      Takes([&] { BOOST_TEST(json::parse(Detokenize(Field(body), model)).is_object()); });
    }
  }
  BOOST_TEST((taken > kTrials / 20 && taken < kTrials * 3 / 4), taken);
}

}  // namespace
}  // namespace outrider
