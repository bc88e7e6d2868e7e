#include "server/text/answer/message_parser.h"

#include <boost/test/unit_test.hpp>
#include <random>

#include "tests/server/text/answer/parse_every_way.h"

namespace outrider {
namespace {

using test::Calls;
using test::Check;
using test::CheckIsContent;
using test::ParseEveryWay;
using test::WholeMessage;

BOOST_AUTO_TEST_SUITE(message_parser)

BOOST_AUTO_TEST_CASE(ThinkingIsPartedFromTheAnswer) {
  Check({Thinking::kOptional}, "<think>\na < b</think>\n\n\nc</think>", {"\na < b", "\nc</think>"});
  Check({Thinking::kBegun}, "so</think>yes", {"so", "yes"});
  Check({Thinking::kBegun}, " <think>so</think>", {"so"});
  Check({Thinking::kBegun}, "cut </thi", {"cut </thi"});
  CheckIsContent({Thinking::kOptional}, " a <think>b</think>");
  CheckIsContent({Thinking::kOptional}, "<thin");
  CheckIsContent({}, "<think>a</think>");
}

BOOST_AUTO_TEST_CASE(HermesCalls) {
  const MessageOptions hermes = Calls(HermesForm(), Thinking::kOptional);
  Check(hermes,
        "<think><tool_call></think>\n\nLet me see.\n<tool_call>\n"
        R"({"name": "f", "arguments": {"a": [1.50, "}\"</tool_call>\\"]}})"
        "\n</tool_call>\n<tool_call>{\"name\":\"g\"}</tool_call>\n",
        {"<tool_call>",
         "Let me see.",
         {{"f", R"({"a": [1.50, "}\"</tool_call>\\"]})"}, {"g", "{}"}}});
  Check(hermes, R"(<tool_call>{"arguments": "{\"a\": 1}", "name": "f"})",
        {.calls = {{"f", R"({"a": 1})"}}});
  Check(hermes, R"(So. <tool_call>{"name": "f"}</tool_call> Done. )",
        {"", "So.\nDone. ", {{"f", "{}"}}});
}

BOOST_AUTO_TEST_CASE(CallsEndAThoughtOnlyIfNothingElseDoes) {
  const MessageOptions hermes = Calls(HermesForm(), Thinking::kBegun);
  const std::string call = R"(<tool_call>{"name": "f"}</tool_call>)";
  Check(hermes, "So. " + call + "\n", {"So. ", "", {{"f", "{}"}}});
  Check(hermes, "So. " + call + "</think>No.", {"So. " + call, "No."});
  Check(hermes, "So. " + call + " Or", {"So. " + call + " Or"});
}

BOOST_AUTO_TEST_CASE(WhatIsNoCallIsKeptAsContent) {
  for (const char* text : {"a <tool", "Use <tool_call> tags. ", R"(<tool_call>{"name": "f)",
                           R"(x <tool_call>{"name": f}</tool_call>)", R"(<tool_call>{"name": 1})",
                           R"(<tool_call>{"name": "delete_all", "arguments": {}}</tool_call>)"}) {
    CheckIsContent(Calls(HermesForm()), text);
  }
  for (const char* text : {R"({"name": "Ada", "parameters": {}})", R"( {"name": "f"} )", "{ x", " ",
                           R"(See {"name": "f", "parameters": {}})"}) {
    CheckIsContent(Calls(LlamaForm()), text);
  }
  MessageOptions formatted = Calls(HermesForm());
  formatted.calls->after_content = false;
  CheckIsContent(formatted, R"(["<tool_call>{"name": "f"}"])");
}

BOOST_AUTO_TEST_CASE(LlamaCalls) {
  MessageOptions llama = Calls(LlamaForm());
  const std::string two =
      R"({"name": "f", "parameters": {"a": ";"}}; {"name": "g", "parameters": {}})";
  Check(llama, two, {.calls = {{"f", R"({"a": ";"})"}, {"g", "{}"}}});
  llama.calls->several = false;
  Check(llama, "<|python_tag|>" + two + "\n", {.calls = {{"f", R"({"a": ";"})"}}});
}

BOOST_AUTO_TEST_CASE(MistralCalls) {
  const WholeMessage two = {"", "So.", {{"f", R"({"a": ["[ARGS]"]})"}, {"get", "{}"}}};
  for (const char* text :
       {R"(So.[TOOL_CALLS] [{"name": "f", "arguments": {"a": ["[ARGS]"]}, "id": "abcDEF123"}, )"
        R"({"name": "get", "arguments": {}}])",
        R"(So.[TOOL_CALLS]f[ARGS]{"a": ["[ARGS]"]}[TOOL_CALLS]get[ARGS]{})",
        R"(So. [TOOL_CALLS]f[CALL_ID]abcDEF123[ARGS]{"a": ["[ARGS]"]}[TOOL_CALLS]get{})"}) {
    Check(Calls(MistralListForm()), text, two);
    Check(Calls(MistralArgsForm()), text, two);
  }
  for (const char* text : {"[TOOL_CALLS]ge[ARGS]{}", "[TOOL_CALLS] [1]", "See [1] and [TOOL"}) {
    CheckIsContent(Calls(MistralListForm()), text);
  }
}

BOOST_AUTO_TEST_CASE(GraniteCalls) {
  const std::string list = R"([{"name": "f", "arguments": {"a": 1}}, {"name": "get"}])";
  const WholeMessage two = {"", "", {{"f", R"({"a": 1})"}, {"get", "{}"}}};
  for (const char* opening : {"<|tool_call|>", "<|tool_call|> ", "<tool_call>", " <tool_call>\n"})
    Check(Calls(GraniteForm()), opening + list, two);
  Check(Calls(GraniteForm()), R"(So. <tool_call>{"name": "f"})", {"", "So.", {{"f", "{}"}}});
  for (const char* text : {"<|tool_call|>[1]", "Use <tool_call> tags.", "a <|tool"})
    CheckIsContent(Calls(GraniteForm()), text);
}

BOOST_AUTO_TEST_CASE(ACallThatHasBegunKeepsWhatTheModelWrote) {
  const auto check = [](const std::string& after_name, const std::string& arguments) {
    Check(Calls(HermesForm()),
          R"(<tool_call>{"name": "f", "arguments": )" + after_name + "</tool_call>Done.",
          {"", "Done.", {{"f", arguments}}});
  };
  check("[1]}", "[1]");
  check("null}", "{}");
  check("{'a': 1,}}", "{'a': 1,}");
  check(R"({"a": 1})", R"({"a": 1})");
  check(R"({"a": 1}}})", R"({"a": 1})");
  check(R"({"a": [1})", R"({"a": [1})");
  check("{\"a\": \"b\n\tc\"}}", R"({"a": "b\n\tc"})");
}

BOOST_AUTO_TEST_CASE(TheNameAndEachByteOfTheArgumentsComeAtOnce) {
  const auto so_far = [](const CallForm& form, std::string_view text) {
    return ParseEveryWay(Calls(form), text, TextEnd::kNotYet);
  };
  const auto open = [](const char* arguments) {
    return WholeMessage{"", "", {{"g", arguments}}, true};
  };
  BOOST_TEST(so_far(HermesForm(), R"(<tool_call>{"name": "g)") == WholeMessage());
  BOOST_TEST(so_far(HermesForm(), R"(<tool_call>{"name": "g")") == open(""));
  BOOST_TEST(so_far(MistralArgsForm(), "[TOOL_CALLS]g[") == open(""));
  for (const CallForm* form : CallForms()) {
    const std::string text = form->Write({{{"g", R"({"a": "bcd"})"}}});
    BOOST_TEST(so_far(*form, text.substr(0, text.find("cd"))) == open(R"({"a": "b)"));
  }
  BOOST_TEST(so_far(LlamaForm(), R"({"name": "A)").content == R"({"name": "A)");
}

BOOST_AUTO_TEST_CASE(ACallThatIsCutOffLeavesNoMarkup) {
  const std::vector<NamedArguments> calls = {{"get", R"({"a": ["b"]})"}, {"f", R"({"c": 1})"}};
  for (const CallForm* form : CallForms()) {
    const std::string content = form->Markup().bare ? "" : "So.";
    const std::string text = content + form->Write(calls);
    Check(Calls(*form), text,
          {"", content, {{"get", calls[0].arguments}, {"f", calls[1].arguments}}},
          TextEnd::kCutOff);
    for (size_t size = content.size() + 2; size < text.size(); ++size) {
      BOOST_TEST_INFO_SCOPE(text.substr(0, size));
      const WholeMessage cut = ParseEveryWay(Calls(*form), text.substr(0, size), TextEnd::kCutOff);
      BOOST_TEST(cut.content == content);
      for (size_t i = 0; i < cut.calls.size(); ++i) {
        BOOST_TEST(calls[i].arguments.starts_with(cut.calls[i].arguments));
        if (cut.calls[i].arguments != calls[i].arguments) BOOST_TEST(cut.ends_in_call);
      }
    }
  }
  Check(Calls(HermesForm()), "a <", {.content = "a <"}, TextEnd::kCutOff);
}

BOOST_AUTO_TEST_CASE(RandomTextIsParsedAlikeHoweverItIsSplit) {
  const std::vector<std::string_view> parts = {kThinkBegin,
                                               kThinkEnd,
                                               "</tool_call>",
                                               "[ARGS]",
                                               "[CALL_ID]",
                                               "<",
                                               "[",
                                               "]",
                                               "\n",
                                               " ",
                                               ";",
                                               ",",
                                               "{",
                                               "}",
                                               "\"",
                                               "\\",
                                               "g",
                                               R"({"name": "f", )",
                                               R"("arguments": )",
                                               R"({"name": "f", "parameters": {"a": 1}})",
                                               R"({"arguments": {}, "name": "g"})"};
  std::mt19937 random(1);
  size_t calls = 0;
  for (int round = 0; round < 6000; ++round) {
    const CallForm& form = *CallForms()[random() % CallForms().size()];
    std::string text;
    for (auto count = random() % 9; count > 0; --count) {
      text += random() % 4 == 0 ? form.Markup().opening : parts[random() % parts.size()];
    }
    MessageOptions options = Calls(form, static_cast<Thinking>(round % 3));
    options.calls->after_content = random() % 4 > 0;
    calls += ParseEveryWay(options, text, static_cast<TextEnd>(1 + round % 2)).calls.size();
  }
  BOOST_TEST(calls > 100);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider
