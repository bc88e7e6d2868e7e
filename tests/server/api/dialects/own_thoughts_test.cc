// Models whose thoughts are parsed with no flag: gpt-oss and Gemma 4.
#include <boost/algorithm/string/replace.hpp>
#include <boost/test/unit_test.hpp>

#include "tests/server/api/dialects/exchange.h"
#include "tests/server/api/dialects/models_of_every_kind.h"

namespace outrider {
namespace {

const std::string kOneQuestion = R"("messages": [{"role": "user", "content": "hi"}])";

std::string HarmonyPrompt(const std::string& fields) {
  return test::PromptFor(kChatDialect, ParseJson("{" + fields + "}"),
                         test::ModelWithTemplate("channels.jinja"));
}

CompletionRequest ReadOwnThoughts(const char* file, const std::string& fields) {
  const boost::json::value body = ParseJson("{" + fields + "}");
  return kChatDialect.read(Field(body), test::ModelWithTemplate(file)).request;
}

BOOST_AUTO_TEST_SUITE(own_thoughts)

BOOST_AUTO_TEST_CASE(TheTemplateOrEitherOfVllmsNamesChoosesBothForms) {
  const auto plain = test::ByteModel(1).chat_template;
  for (const auto& [file, form, reasoning_parser] :
       {std::tuple{"channels.jinja", &HarmonyForm(), "openai_gptoss"},
        {"quoted-calls.jinja", &Gemma4Form(), "gemma4"}}) {
    const ChatStyle shown = test::ModelWithTemplate(file).style;
    BOOST_TEST((shown.call_form == form && shown.template_has_tools));
    BOOST_TEST(shown.thought_form == form->Markup().thoughts);
    ServerConfig config;
    config.set_tool_call_parser(std::string(form->Markup().names.front()));
    BOOST_TEST(ReadChatStyle(config, plain).thought_form == shown.thought_form);
    config.Clear();
    config.set_reasoning_parser(reasoning_parser);
    BOOST_TEST(ReadChatStyle(config, plain).thought_form == shown.thought_form);
  }
}

BOOST_AUTO_TEST_CASE(HarmonyGoesWithNoOtherParser) {
  const auto chat_template = test::ModelWithTemplate("channels.jinja").chat_template;
  ServerConfig config;
  config.set_tool_call_parser("hermes");
  BOOST_CHECK_THROW(ReadChatStyle(config, chat_template), Error);
  config.Clear();
  config.set_reasoning_parser("qwen3");
  BOOST_CHECK_THROW(ReadChatStyle(config, chat_template), Error);
}

BOOST_AUTO_TEST_CASE(HarmonyGetsOneOfItsThreeEfforts) {
  const auto prompt = [](const std::string& effort) {
    return HarmonyPrompt(kOneQuestion + R"(, "reasoning_effort": ")" + effort + "\"");
  };
  BOOST_TEST(Contains(prompt("max"), "Effort high."));
  BOOST_TEST(prompt("minimal") == prompt("low"));
  BOOST_TEST(prompt("none") ==
             prompt("low") + "<|channel|>analysis<|message|><|end|><|start|>assistant");
}

BOOST_AUTO_TEST_CASE(ToolsThatTheTemplateWouldRefuseAreStillItsToWrite) {
  const std::string prompt = HarmonyPrompt(kOneQuestion + R"(, "tools": [{"function": {"name": "f",
      "parameters": {"properties": {"n": {"enum": [1, 2], "default": 1}}}}}])");
  BOOST_TEST(prompt.starts_with("<|start|>system<|message|>Effort medium. f  n=1<|end|>"), prompt);
}

BOOST_AUTO_TEST_CASE(AThoughtStaysWithItsCallsIfTheTemplateWritesItOnlyThere) {
  TextModel model = test::ModelWithTemplate("quoted-calls.jinja");
  model.chat_template.emplace(
      boost::replace_all_copy(model.chat_template->Source(), "if m.reasoning",
                              "if m['reasoning_content'] and m.tool_calls"));
  model.style = ReadChatStyle({}, model.chat_template);
  const boost::json::value body = ParseJson(R"({"messages": [
      {"role": "assistant", "content": "So.", "reasoning": "Hm.",
       "tool_calls": [{"function": {"name": "f"}}]}, {"role": "tool", "content": "ok"}]})");
  const std::string prompt = test::PromptFor(kChatDialect, body, model);
  BOOST_TEST(Contains(prompt, "So.<|channel>thought\nHm.\n<channel|><|tool_call>"), prompt);
}

BOOST_AUTO_TEST_CASE(ThePromptsEndSaysWhereTheAnswerBegins) {
  const auto thinking = [](const char* file, const std::string& fields) {
    const CompletionRequest request = ReadOwnThoughts(file, fields);
    BOOST_TEST(!request.answer.decoding.kept.empty());
    return request.response.message.thinking;
  };
  const std::string continued = R"("continue_final_message": true, "messages": [
      {"role": "user", "content": "hi"}, {"role": "assistant", "content": "So"}])";
  BOOST_TEST((thinking("channels.jinja", kOneQuestion) == Thinking::kOptional));
  BOOST_TEST((thinking("channels.jinja", continued) == Thinking::kNone));
  const std::string thinks = R"("reasoning_effort": "low", )";
  const std::string result = R"("messages": [{"role": "user", "content": "hi"},
      {"role": "assistant", "tool_calls": [{"function": {"name": "f"}}]},
      {"role": "tool", "content": "ok"}])";
  BOOST_TEST((thinking("quoted-calls.jinja", kOneQuestion) == Thinking::kNone));
  BOOST_TEST((thinking("quoted-calls.jinja", thinks + kOneQuestion) == Thinking::kOptional));
  BOOST_TEST((thinking("quoted-calls.jinja", thinks + result) == Thinking::kBegun));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider
