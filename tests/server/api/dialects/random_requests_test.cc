// Whatever a body holds, it gives requests that the engine takes, or an error for the client.
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/test/unit_test.hpp>

#include "core/engine/request_validation.h"
#include "server/api/dialects/dialect.h"
#include "server/api/request/api_error.h"
#include "server/api/routes/tokenizer_routes.h"
#include "tests/server/api/dialects/byte_model.h"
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

constexpr std::string_view kResponsesBody = R"({
  "instructions": "Be brief.", "max_output_tokens": 9, "reasoning": {"effort": "low"},
  "text": {"format": {"type": "json_schema", "schema": {"type": "integer"}}}, "include": [],
  "tools": [{"type": "function", "name": "f", "parameters": {"type": "object"}, "strict": true},
            {"type": "tool_search", "execution": "client"}, {"type": "web_search"},
            {"type": "namespace", "name": "n", "description": "d", "tools": [{"type": "custom",
             "name": "c", "defer_loading": true, "format": {"syntax": "lark", "definition": "x"}}]}],
  "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "f"}]},
  "input": [{"role": "user", "content": [{"type": "input_text", "text": "hi"}]},
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "so"}]},
            {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"},
            {"type": "custom_tool_call", "call_id": "b", "namespace": "n", "name": "c", "input": "x"},
            {"type": "function_call_output", "call_id": "a", "output": "ok"},
            {"type": "tool_search_output", "call_id": "b", "tools": [{"type": "function", "name": "g"}]}]})";

constexpr std::string_view kMessagesBody = R"({
  "system": [{"type": "text", "text": "Be brief."}], "max_tokens": 9, "stop_sequences": ["a"],
  "thinking": {"type": "adaptive"}, "tool_choice": {"type": "tool", "name": "f"},
  "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": {}}},
  "tools": [{"name": "f", "input_schema": {"type": "object"}}, {"type": "bash_20250124"},
            {"name": "g", "description": "d", "defer_loading": true}],
  "messages": [
    {"role": "user", "content": [{"type": "document", "source": {"type": "text", "data": "hi"}}]},
    {"role": "assistant", "content": [{"type": "thinking", "thinking": "so"},
                                      {"type": "tool_use", "id": "a", "name": "f", "input": {}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "is_error": true,
                                  "content": [{"type": "tool_reference", "tool_name": "g"}]}]},
    {"role": "system", "content": [{"type": "tool_addition", "tool": {"definition": {"name": "h"}}},
                                   {"type": "tool_removal", "tool": {"name": "g"}}]}]})";

// Returns whether `read` took the body.
template <typename Read>
bool Takes(const Read& read) {
  try {
    read();
    return true;
  } catch (const ApiError& error) {
    BOOST_TEST(error.Status() == 400);
    BOOST_TEST(json::parse(kChatDialect.format_error(error)).at("error").at("message") ==
               error.what());
    return false;
  }
}

void CheckRandomBodies(const Dialect& dialect, std::string_view full_body, int context) {
  const TextModel model = test::ByteModel(context);
  const json::value full = json::parse(full_body);
  test::Dice dice;
  int taken = 0;
  constexpr int kTrials = 3000;
  for (int trial = 0; trial < kTrials; ++trial) {
    const json::value body = test::MutateJson(full, dice);
    BOOST_TEST_CONTEXT(json::serialize(body)) {
      CompletionRequest completion;
      if (Takes([&] { completion = dialect.read(Field(body), model).request; })) {
        ++taken;
        BOOST_TEST(completion.choices.prompts.size() == completion.prompts.size());
        BOOST_CHECK_NO_THROW(ValidateRequest(completion.choices, model.vocabulary, model.context));
      }
      Takes([&] { BOOST_TEST(json::parse(Tokenize(Field(body), model)).is_object()); });
      Takes([&] { BOOST_TEST(json::parse(Detokenize(Field(body), model)).is_object()); });
    }
  }
  BOOST_TEST((taken > kTrials / 50 && taken < kTrials * 3 / 4), taken);
}

BOOST_AUTO_TEST_CASE(RandomBodiesAreValidOrRefused) {
  CheckRandomBodies(kChatDialect, kFullBody, 64);
  CheckRandomBodies(kCompletionsDialect, kFullBody, 64);
  CheckRandomBodies(kResponsesDialect, kResponsesBody, 4096);
  CheckRandomBodies(kMessagesDialect, kMessagesBody, 4096);
}

}  // namespace
}  // namespace outrider
