#include <fmt/format.h>

#include <boost/json/parse.hpp>
#include <boost/test/unit_test.hpp>

#include "server/api/dialects/openai/chat_request.h"
#include "tests/server/api/dialects/byte_model.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

using Tokens = std::vector<TokenId>;
constexpr int kContext = 64;

CompletionRequest Read(Endpoint endpoint, const std::string& members,
                       const TextModel& model = test::ByteModel(kContext)) {
  const boost::json::value body = boost::json::parse("{" + members + "}");
  return ReadCompletionRequest(endpoint, Field(body), model);
}

// A later member replaces an earlier one of the same name.
CompletionRequest Completion(const std::string& members) {
  return Read(Endpoint::kCompletions, R"("prompt": "hi", )" + members);
}

CompletionRequest Chat(const std::string& members) {
  return Read(Endpoint::kChat, R"("messages": [{"role": "user", "content": "hi"}], )" + members);
}

std::string PromptText(const CompletionRequest& completion) {
  return Tokenizer::Bytes().Decode(completion.choices.Choice(0).prompt, false);
}

BOOST_AUTO_TEST_CASE(DefaultsDependOnTheRoute) {
  const CompletionRequest completion = Completion(R"("unknown": 1, "stop": null)");
  BOOST_TEST(PromptText(completion) == "hi");
  BOOST_TEST(completion.choices.Choice(0).max_tokens == 16);
  BOOST_TEST(completion.choices.Choice(0).sampling.temperature == 1);
  BOOST_TEST(!completion.choices.Choice(0).seeded);
  BOOST_TEST(!completion.choices.Choice(0).max_draft_tokens);
  BOOST_TEST(completion.choices.Choice(0).stop_tokens == Tokens{2});
  BOOST_TEST(completion.answer.decoding.continues_text);

  const CompletionRequest chat = Chat(R"("max_tokens": null)");
  BOOST_TEST(PromptText(chat) == "<user>hi<go>");
  BOOST_TEST(chat.choices.common.max_tokens >= kContext);
  BOOST_TEST(!chat.answer.decoding.continues_text);
}

BOOST_AUTO_TEST_CASE(EveryFieldReachesTheRequest) {
  const auto [prompts, choices, grammar, answer, response] = Completion(R"(
      "max_tokens": 9, "max_completion_tokens": 7, "temperature": 0.5, "top_p": 0.25, "top_k": 3,
      "repetition_penalty": 1.5, "frequency_penalty": -1, "presence_penalty": 2,
      "min_p": 0.125, "seed": 18446744073709551615, "stop": ["a", "bc"], "stop_token_ids": [7, 5],
      "ignore_eos": true, "stream": true, "stream_options": {"include_usage": true},
      "return_token_ids": true, "skip_special_tokens": false, "cache_salt": "s",
      "min_tokens": 4, "logprobs": 2, "echo": true, "logit_bias": {"10": 0.5, "9": -1000},
      "speculation": {"max_draft_tokens": 0})");
  const Request request = choices.Choice(0);
  BOOST_TEST(request.max_tokens == 7);
  BOOST_TEST(request.min_tokens == 4);
  BOOST_TEST(answer.min_tokens == 4);
  BOOST_TEST((request.top_logprobs == 2 && request.prompt_logprobs == 2));
  BOOST_TEST_REQUIRE(request.logit_bias.size() == 2);
  BOOST_TEST((request.logit_bias[0].token == 9 && request.logit_bias[0].bias == -100));
  BOOST_TEST((request.logit_bias[1].token == 10 && request.logit_bias[1].bias == 0.5));
  BOOST_TEST(request.sampling.temperature == 0.5);
  BOOST_TEST(request.sampling.top_p == 0.25);
  BOOST_TEST(request.sampling.top_k == 3);
  BOOST_TEST(request.sampling.min_p == 0.125);
  BOOST_TEST(request.sampling.repetition_penalty == 1.5);
  BOOST_TEST(request.sampling.frequency_penalty == -1);
  BOOST_TEST(request.sampling.presence_penalty == 2);
  BOOST_TEST((request.seeded && request.sampling.seed == UINT64_MAX));
  BOOST_TEST(request.stop_tokens == (Tokens{5, 7}));
  BOOST_TEST((request.max_draft_tokens == 0));
  BOOST_TEST(request.cache_salt == "s");
  BOOST_TEST(*answer.stop_strings == (std::vector<std::string>{"a", "bc"}));
  BOOST_TEST(!answer.decoding.skip_special_tokens);
  BOOST_TEST((response.stream && response.include_usage && response.return_token_ids));
}

BOOST_AUTO_TEST_CASE(MinusOneTurnsTopKAndTheSeedOff) {
  const Request request = Completion(R"("top_k": -1, "seed": -1)").choices.Choice(0);
  BOOST_TEST(request.sampling.top_k == 0);
  BOOST_TEST(!request.seeded);
}

BOOST_AUTO_TEST_CASE(TheEndsOfOpenAisRangesAreTaken) {
  BOOST_TEST(Completion(R"("top_p": 0)").choices.Choice(0).sampling.top_k == 1);
  BOOST_TEST(Completion(R"("max_tokens": 0)").answer.empty);
  BOOST_TEST(Completion(R"("max_tokens": 9007199254740991)").choices.common.max_tokens >= kContext);
  BOOST_TEST(Completion(R"("seed": 7.0)").choices.Choice(0).sampling.seed == 7);
  BOOST_TEST(Completion(R"("stop": ["", "a"])").answer.stop_strings->size() == 1);
  BOOST_TEST(Completion(R"("n": 2, "best_of": 1)").choices.Size() == 2);
  BOOST_TEST(Completion(R"("prompt": "")").choices.Choice(0).prompt == Tokens{2});
}

BOOST_AUTO_TEST_CASE(AModelThatAlwaysThinksCanBeToldNotTo) {
  TextModel model = test::ByteModel(kContext);
  model.style.thinking = Thinking::kBegun;
  const CompletionRequest chat =
      Read(Endpoint::kChat,
           R"("messages": [{"role": "user", "content": "hi"}], "reasoning_effort": "none")", model);
  BOOST_TEST(PromptText(chat) == "<user>hi<go><think>\n\n</think>\n\n");
  BOOST_TEST((chat.response.message.thinking == Thinking::kNone));
}

BOOST_AUTO_TEST_CASE(ACompletionsGrammarWaitsForAThoughtThatItsPromptBegins) {
  TextModel model = test::ByteModel(kContext);
  model.style.thinking = Thinking::kOptional;
  const auto thinking = [&](const std::string& prompt) {
    return Read(Endpoint::kCompletions, R"("guided_regex": "a", "prompt": )" + prompt, model)
        .grammar->thinking;
  };
  BOOST_TEST((thinking(R"("a<think>\n")") == Thinking::kBegun));
  BOOST_TEST((thinking(R"("a")") == Thinking::kNone));
  test::CheckError([&] { thinking(R"(["a", "<think>"])"); }, {"only some"});
}

BOOST_AUTO_TEST_CASE(PromptsTakeEveryForm) {
  for (const std::string prompt : {R"("ok")", R"(["ok"])", "[111, 107]", "[[111, 107]]"}) {
    BOOST_TEST(PromptText(Completion(R"("prompt": )" + prompt)) == "ok");
  }
  const CompletionRequest chat = Chat(R"(
      "messages": [{"role": "user", "content": [{"type": "text", "text": "a"},
                                                {"type": "text", "text": "b"}]},
                   {"role": "assistant", "content": null}],
      "add_generation_prompt": false, "chat_template_kwargs": {"extra": 5})");
  BOOST_TEST(PromptText(chat) == "<user>a\nb<assistant>5");
}

BOOST_AUTO_TEST_CASE(EachPromptOfABatchGetsNChoicesWithTheirOwnSeeds) {
  const RequestGroup choices = Completion(R"("prompt": ["a", [98]], "n": 2, "seed": 7)").choices;
  BOOST_TEST_REQUIRE(choices.Size() == 4);
  BOOST_TEST((choices.Choice(1).prompt == Tokens{'a'} && choices.Choice(2).prompt == Tokens{'b'}));
  BOOST_TEST((choices.Choice(0).sampling.seed == 7 && choices.Choice(2).sampling.seed == 7));
  BOOST_TEST(choices.Choice(1).sampling.seed != 7);
  BOOST_TEST(choices.Choice(1).sampling.seed == choices.Choice(3).sampling.seed);
}

BOOST_AUTO_TEST_CASE(APromptCanBeCutOrLeftOpen) {
  const std::string cut = R"("prompt": "abcde", "truncate_prompt_tokens": )";
  BOOST_TEST(PromptText(Completion(cut + "2")) == "de");
  BOOST_TEST(PromptText(Completion(cut + R"(2, "truncation_side": "right")")) == "ab");
  BOOST_TEST(PromptText(Completion(cut + R"(-1, "max_tokens": 61)")) == "cde");
  BOOST_TEST(PromptText(Completion(cut + R"(-1, "max_tokens": 64)")) == "abcde");
  TextModel capped = test::ByteModel(kContext);
  capped.defaults.max_tokens_cap = 60;
  BOOST_TEST(PromptText(Read(Endpoint::kCompletions, cut + R"(-1, "max_tokens": 63)", capped)) ==
             "bcde");
  BOOST_TEST(
      PromptText(
          Chat(R"("continue_final_message": true, "chat_template_kwargs": {"extra": "<end>"})")) ==
      "<user>hi");
}

BOOST_AUTO_TEST_CASE(TheServersDefaultsFillWhatIsLeftOut) {
  TextModel model = test::ByteModel(kContext);
  model.defaults = {.sampling = {.temperature = 0.5, .top_k = 20},
                    .max_tokens_cap = 5,
                    .template_variables = {{"extra", "!"}}};
  const CompletionRequest chat = Read(
      Endpoint::kChat,
      R"("messages": [{"role": "user", "content": "hi"}], "top_k": -1, "max_tokens": 9)", model);
  BOOST_TEST(PromptText(chat) == "<user>hi!<go>");
  BOOST_TEST(chat.choices.Choice(0).sampling.temperature == 0.5);
  BOOST_TEST(chat.choices.Choice(0).sampling.top_k == 0);
  BOOST_TEST(chat.choices.Choice(0).max_tokens == 5);
}

BOOST_AUTO_TEST_CASE(ARequestsTotalsAreLimited) {
  const auto list = [](int count) {
    return fmt::format("[{}]", fmt::join(std::vector<std::string>(count, R"("a")"), ","));
  };
  BOOST_TEST(Completion(R"("n": 128, "prompt": )" + list(16)).choices.Size() == 2048);
  test::CheckError([&] { Completion(R"("n": 128, "prompt": )" + list(17)); }, {"2176 choices"});
  test::CheckError([&] { Completion(R"("prompt": )" + list(2049)); }, {"prompt", "2048"});
  test::CheckError([&] { Completion(R"("stop": )" + list(257)); }, {"stop", "256"});
  const std::string long_prompt = R"("n": 128, "prompt": ")" + std::string(1 << 18, 'a') + '"';
  test::CheckError([&] { Read(Endpoint::kCompletions, long_prompt, test::ByteModel(1 << 20)); },
                   {"33554432 tokens"});
}

BOOST_AUTO_TEST_CASE(ThePromptMustLeaveRoomForAToken) {
  const auto prompt = [](int length) { return R"("prompt": ")" + std::string(length, 'x') + '"'; };
  BOOST_CHECK_NO_THROW(Completion(prompt(kContext - 1)));
  test::CheckError([&] { Completion(prompt(kContext)); }, {"64 tokens"});
  test::CheckError([&] { Completion(prompt(70)); }, {"70 tokens", "64"});
  test::CheckError([&] { Completion(prompt(1 << 20)); }, {"over 32768 tokens", "length is 64"});
  const std::string cut = prompt(1 << 20) + R"(, "truncate_prompt_tokens": 2)";
  BOOST_TEST(PromptText(Completion(cut)) == "xx");
}

BOOST_AUTO_TEST_CASE(AReplyThatIsSureToPassALimitIsRefusedAtOnce) {
  const TextModel model = test::ByteModel(8192);
  const auto read = [&](const std::string& members) {
    Read(Endpoint::kCompletions,
         R"("prompt": "p", "n": 128, "logprobs": 20, "max_tokens": 2000, )" + members, model);
  };
  test::CheckError([&] { read(R"("ignore_eos": true)"); }, {"stream them"});
  test::CheckError([&] { read(R"("min_tokens": 1490)"); }, {"stream them"});
  for (const char* may_fit : {R"("min_tokens": 1489)", R"("ignore_eos": true, "stop": "a")",
                              R"("ignore_eos": true, "stream": true)"}) {
    BOOST_CHECK_NO_THROW(read(may_fit));
  }

  const auto echo = [](int bytes) {
    Chat(fmt::format(R"("messages": [{{"role": "assistant", "content": "{}"}}], "echo": true,
                        "n": 128, "truncate_prompt_tokens": 8)",
                     std::string(bytes, 'x')));
  };
  BOOST_CHECK_NO_THROW(echo(1 << 20));
  test::CheckError([&] { echo((1 << 20) + 1); }, {"bytes of echo", "134217728"});
}

BOOST_AUTO_TEST_CASE(TheOperatorDecidesOnPrioritiesAndFixedDrafts) {
  const std::string urgent = R"("prompt": "p", "priority": -3)";
  const std::string fixed = R"("prompt": "p", "speculation": {"fixed": true})";
  test::CheckError([&] { Completion(urgent); }, {"priority", "--scheduling-policy priority"});
  BOOST_TEST(Completion(fixed).choices.common.fixed_drafts);
  TextModel model = test::ByteModel(kContext);
  model.defaults = {.takes_priority = true, .takes_fixed_drafts = false};
  BOOST_TEST(Read(Endpoint::kCompletions, urgent, model).choices.common.priority == -3);
  test::CheckError([&] { Read(Endpoint::kCompletions, fixed, model); },
                   {"speculation.fixed", "--forbid-fixed-drafts"});
}

BOOST_AUTO_TEST_CASE(UnsupportedFieldsPassAtTheirNeutralValues) {
  BOOST_CHECK_NO_THROW(Chat(R"(
      "n": 1, "logprobs": false, "prompt_logprobs": null, "repetition_penalty": 1.0, "tools": [],
      "presence_penalty": 0.0, "logit_bias": {}, "min_tokens": 0, "echo": false,
      "tool_choice": "none", "response_format": {"type": "text"})"));
}

using Refusals = std::initializer_list<std::pair<std::string, std::string_view>>;

BOOST_AUTO_TEST_CASE(BadFieldsAreRefusedByName) {
  for (const auto& refusal : Refusals{
           {R"("n": 0)", "n must be"},
           {R"("n": 129)", "n must be an integer from 1 to 128"},
           {R"("n": 2, "best_of": 3)", "best_of is not supported"},
           {R"("logprobs": 21)", "logprobs must be"},
           {R"("top_logprobs": 2)", "top_logprobs is for chat"},
           {R"("min_tokens": 17)", "min_tokens must be"},
           {R"("logit_bias": {"300": 2})", "logit_bias has the key `300`"},
           {R"("logit_bias": {"1x": 2})", "logit_bias has the key `1x`"},
           {R"("logit_bias": {"1": 2, "01": 3})", "logit_bias has the token id 1 twice"},
           {R"("truncate_prompt_tokens": 0)", "truncate_prompt_tokens must be"},
           {R"("repeat_penalty": 1.1)", "use repetition_penalty"},
           {R"("grammar": 5)", "grammar must be a string"},
           {R"("use_beam_search": true)", "use_beam_search is not supported"},
           {R"("prompt": ["a", 5])", "prompt[1] must be a string"},
           {R"("prompt": null)", "prompt is required"},
           {R"("prompt": 5)", "prompt must be"},
           {R"("prompt": [])", "prompt is empty"},
           {R"("prompt": [1, 300])", "prompt[1] must be an integer from 0 to 299"},
           {R"("prompt": [1, "a"])", "prompt[1] must be an integer"},

           {R"("max_tokens": 1.5)", "max_tokens must be"},

           {R"("temperature": -1)", "temperature must be"},
           {R"("temperature": "hot")", "temperature must be a number"},
           {R"("temperature": 1e300)", "temperature is out of range"},
           {R"("top_p": -1)", "top_p must be"},
           {R"("top_k": -2)", "top_k must be"},
           {R"("seed": 0.5)", "seed must be"},

           {R"("stop_token_ids": [-1])", "stop_token_ids[0] must be"},
           {R"("stream": 1)", "stream must be true or false"},
           {R"("stream_options": true)", "stream_options must be a JSON object"},
           {R"("speculation": {"max_draft_tokens": -1})", "speculation.max_draft_tokens must be"},
           {R"("speculation": {"depth": 1})", "not depth"},
       }) {
    test::CheckError([&] { Completion(refusal.first); }, {refusal.second});
  }
}

BOOST_AUTO_TEST_CASE(BadChatsAreRefusedByName) {
  for (const auto& refusal : Refusals{
           {R"("messages": [])", "messages must not be empty"},
           {R"("messages": ["hi"])", "messages[0] must be a JSON object"},
           {R"("messages": [{"content": "hi"}])", "messages[0].role is required"},

           {R"("messages": [{"role": "user", "content": [{"type": "image_url"}]}])",
            "messages[0].content[0].type is not supported: this server takes text only"},
           {R"("reasoning_effort": "some")", "reasoning_effort must be one of none, minimal"},
           {R"("max_tokens": 0)", "max_tokens must be"},
           {R"("top_logprobs": 2)", "top_logprobs needs logprobs"},
           {R"("continue_final_message": true, "add_generation_prompt": true)", "cannot go with"},
           {R"("chat_template_kwargs": {"messages": []})", "chat_template_kwargs.messages"},
       }) {
    test::CheckError([&] { Chat(refusal.first); }, {refusal.second});
  }
}

BOOST_AUTO_TEST_CASE(EarlierToolCallsReachTheTemplateAsItExpectsThem) {
  TextModel model = test::ByteModel(kContext);
  model.style.template_has_tools = true;
  model.chat_template.emplace(
      "{% if 'tool_calls' in messages[0] %}"
      "{{ messages[0].tool_calls[0].function.arguments }}{% endif %}.");
  const auto render = [&](const std::string& calls) {
    return PromptText(Read(Endpoint::kChat,
                           R"("messages": [{"role": "assistant", "tool_calls": )" + calls + "}]",
                           model));
  };
  BOOST_TEST(render("null") == ".");
  BOOST_TEST(render("[]") == ".");
  BOOST_TEST(render(R"([{"function": {"name": "f", "arguments": "{\"x\": 5}"}}])") == "{'x': 5}.");
  BOOST_TEST(render(R"([{"function": {"name": "f", "arguments": "{"}}])") ==
             "{'invalid_arguments': '{'}.");
}

BOOST_AUTO_TEST_CASE(ChatWithoutATemplateNamesTheFlag) {
  TextModel model = test::ByteModel(kContext);
  model.chat_template.reset();
  test::CheckError([&] { Read(Endpoint::kChat, R"("messages": [{"role": "user"}])", model); },
                   {"--chat-template"});
}

}  // namespace
}  // namespace outrider
