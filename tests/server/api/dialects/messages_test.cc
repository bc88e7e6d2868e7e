// What is particular to /v1/messages.
#include <boost/test/unit_test.hpp>

#include "outrider/config.pb.h"
#include "tests/server/api/dialects/byte_model.h"
#include "tests/server/api/dialects/exchange.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

namespace json = boost::json;

// Of the kinds that Claude Code sends.
constexpr std::string_view kClaudeTools = R"("tools": [
    {"name": "Read", "input_schema": {"type": "object"}, "cache_control": {"type": "ephemeral"}},
    {"name": "Later", "description": "Comes later.", "defer_loading": true},
    {"type": "web_search_20250305", "name": "web_search"}])";

struct MessagesFixture {
  static json::value Body(const std::string& members) {
    return ParseJson(R"({"max_tokens": 9, "messages": [{"role": "user", "content": "hi"}], )" +
                     members + "}");
  }
  CompletionRequest Read(const std::string& members) const {
    return kMessagesDialect.read(Field(Body(members)), model).request;
  }
  std::string PromptOf(const std::string& members) const {
    return test::PromptFor(kMessagesDialect, Body(members), model);
  }

  TextModel model = test::ByteModel(4096);
  const std::string tools = std::string(kClaudeTools);
};

BOOST_FIXTURE_TEST_SUITE(messages, MessagesFixture)

BOOST_AUTO_TEST_CASE(WhatChangesFromRequestToRequestStaysOutOfThePrompt) {
  BOOST_TEST(PromptOf(R"("metadata": {"user_id": "7"}, "system": [
      {"type": "text", "text": "x-anthropic-billing-header: cch=7;"},
      {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}])") ==
             "<system>Be brief.<user>hi<go>");
  BOOST_TEST(PromptOf(R"("system": "x-anthropic-billing-header: cch=7;\nBe brief.")") ==
             "<system>Be brief.<user>hi<go>");
}

BOOST_AUTO_TEST_CASE(EveryKindOfTextReachesThePrompt) {
  BOOST_TEST(PromptOf(R"("messages": [
      {"role": "user", "content": [
          {"type": "document", "title": "T", "source": {"type": "text", "data": "D"}},
          {"type": "search_result", "title": "U", "source": "S", "content": [{"type": "text", "text": "C"}]}]},
      {"role": "assistant", "content": [
          {"type": "redacted_thinking", "data": "?"}, {"type": "thinking", "thinking": "Hm."},
          {"type": "tool_use", "id": "a", "name": "f", "input": {}}]},
      {"role": "user", "content": [
          {"type": "text", "text": "Go on."},
          {"type": "tool_result", "tool_use_id": "a", "is_error": true, "content": "No."}]}])") ==
             "<user>T\nD\nU\nS\nC<assistant><think>Hm.</think>\n\n<tool_call>\n"
             R"({"name": "f", "arguments": {}})"
             "\n</tool_call><user><tool_response>\nError: No.\n</tool_response><user>Go on.<go>");
}

BOOST_AUTO_TEST_CASE(TheAssistantsLastMessageIsContinued) {
  const std::string members =
      R"("messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "So"}])";
  BOOST_TEST(PromptOf(members) == "<user>hi<assistant>So");
  BOOST_TEST(Read(members).answer.decoding.continues_text);
}

BOOST_AUTO_TEST_CASE(ToolsThatComeLaterLeaveTheStartOfThePrompt) {
  const std::string before = PromptOf(tools);
  BOOST_TEST(
      (Contains(before, "Read") && !Contains(before, "Later") && !Contains(before, "web_search")));
  const std::string later = tools + R"(, "messages": [{"role": "user", "content": "hi"},
      {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a",
          "content": [{"type": "tool_reference", "tool_name": "Later"}]}]},
      {"role": "system", "content": [
          {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": {"name": "New"}}},
          {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "Read"}}]}])";
  BOOST_TEST(PromptOf(later).starts_with(before.substr(0, before.find("<go>"))));
  BOOST_TEST((Contains(PromptOf(later), "Comes later.") &&
              Contains(PromptOf(later), R"({"name": "New"})")));
  BOOST_TEST(*Read(later).response.message.calls->names == (ToolNames{"Later", "New"}));
  BOOST_TEST(Contains(PromptOf(R"("tools": [{"name": "Later", "defer_loading": true},
      {"type": "tool_search_tool_bm25_20251119", "name": "search"}])"),
                      "Later"));
}

BOOST_AUTO_TEST_CASE(ToolChoices) {
  const auto choose = [&](const std::string& choice) {
    return Read(tools + R"(, "tool_choice": )" + choice);
  };
  BOOST_TEST(choose(R"({"type": "any"})").grammar->several_calls);
  BOOST_TEST(
      !choose(R"({"type": "any", "disable_parallel_tool_use": true})").grammar->several_calls);
  BOOST_TEST(choose(R"({"type": "tool", "name": "Read"})").grammar->tools.size() == 1);
  BOOST_TEST(!choose(R"({"type": "auto"})").grammar);
  BOOST_TEST(!choose(R"({"type": "none"})").response.message.calls);
}

BOOST_AUTO_TEST_CASE(ThinkingAndEffortReachTheTemplate) {
  model.chat_template =
      ChatTemplate("{{ messages[0].content }} {{ enable_thinking }} {{ reasoning_effort }}");
  BOOST_TEST(PromptOf(R"("thinking": {"type": "adaptive"}, "output_config": {"effort": "high"})") ==
             "hi True high");
  BOOST_TEST(PromptOf(R"("thinking": {"type": "disabled"})") == "hi False ");
}

BOOST_AUTO_TEST_CASE(AnEffortThatTheTemplateRefusesBecomesTheNearest) {
  const auto check = [&](const std::string& taken, const std::string& expected) {
    model.chat_template =
        ChatTemplate("{% if reasoning_effort is defined and reasoning_effort not in " + taken +
                     " %}{{ raise_exception('No.') }}{% endif %}{{ messages[0].content }}{{ "
                     "reasoning_effort }} ");
    model.style = ReadChatStyle(ServerConfig(), model.chat_template);
    std::string given;
    for (const std::string_view effort : kEfforts) {
      given += PromptOf(R"("output_config": {"effort": )" + JsonString(effort) + "}").substr(2);
    }
    BOOST_TEST(given == expected);
  };
  check("['low', 'medium', 'xhigh']", "low low low medium xhigh xhigh xhigh ");
  check("['none', 'high']", "none high high high high high high ");
  test::CheckError([&] { Read(R"("chat_template_kwargs": {"reasoning_effort": "low"})"); },
                   {"No."});
}

BOOST_AUTO_TEST_CASE(StopReasons) {
  const std::string call = R"(<tool_call>{"name": "Read", "arguments": {"n": 25000000000000000001)";
  const auto respond = [&](const std::string& members, const test::ModelsText& text) {
    return test::Respond(kMessagesDialect, Body(tools + members), model, text);
  };
  BOOST_TEST(respond("", {{"So."}}).at("stop_reason") == "end_turn");
  BOOST_TEST(respond("", {{call + "}}"}, FinishReason::kStop, "END"}).at("stop_reason") ==
             "tool_use");
  const json::value stopped = respond("", {{call}, FinishReason::kStop, "END"});
  BOOST_TEST(
      (stopped.at("stop_reason") == "stop_sequence" && stopped.at("stop_sequence") == "END"));
  const json::value cut = respond("", {{call}, FinishReason::kLength});
  BOOST_TEST(cut.at("stop_reason") == "max_tokens");
  BOOST_TEST(cut.at_pointer("/content/0/input/invalid_arguments") ==
             R"({"n": 25000000000000000001)");
  BOOST_TEST(respond(R"(, "max_tokens": 99)", {{"So"}, FinishReason::kLength}).at("stop_reason") ==
             "model_context_window_exceeded");
  BOOST_TEST(cut.at_pointer("/usage/input_tokens") == PromptOf(tools).size() - 2);
  BOOST_TEST(cut.at_pointer("/usage/cache_read_input_tokens") == 2);
}

BOOST_AUTO_TEST_CASE(BadFieldsAreRefusedByName) {
  const auto user = [](const std::string& block) {
    return R"("messages": [{"role": "user", "content": [)" + block + "]}]";
  };
  for (const auto& refusal : std::initializer_list<std::pair<std::string, std::string_view>>{
           {R"("max_tokens": null)", "max_tokens is required"},
           {R"("system": "Be brief.", "messages": [])", "messages must not be empty"},
           {R"("messages": [{"role": "tool", "content": ""}])", "messages[0].role must be"},
           {user(R"({"type": "image"})"),
            "messages[0].content[0].type is not supported: this server takes text only"},
           {user(R"({"type": "tool_result", "tool_use_id": "a", "content": [{"type": "image"}]})"),
            "text only"},
           {user(R"({"type": "document", "source": {"type": "base64"}})"), "text only"},
           {user(R"({"type": "tool_use"})"), "belongs in a message of the assistant"},
           {R"("tools": [{"name": "f", "input_schema": {"type": "array"}}])",
            "tools[0].input_schema.type must be"},
           {tools + R"(, "tool_choice": {"type": "tool", "name": "web_search"})",
            "tool_choice.name is not among"},
           {R"("tools": [{"type": "function", "function": {"name": "f"}}])",
            "tools[0] is in OpenAI's form"},
           {R"("tools": [{"name": "f", "parameters": {}}])",
            "tools[0].parameters is another API's: use input_schema"},
           {R"("stop": "END")", "stop is another API's: use stop_sequences"},
           {R"("response_format": {})", "response_format is another API's"},
           {R"("output_config": {"format": {"type": "json_schema"}})",
            "output_config.format.schema is required"},
           {R"("tool_choice": "auto")", "tool_choice must be a JSON object"},
           {R"("stop_sequences": [1])", "stop_sequences[0] must be a string"}}) {
    test::CheckError([&] { Read(refusal.first); }, {refusal.second});
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider
