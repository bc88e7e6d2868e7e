#include "server/text/answer/message_parser.h"

#include <boost/test/unit_test.hpp>
#include <random>

namespace outrider {
namespace {

MessageOptions Calls(CallForm form, Thinking thinking = Thinking::kNone) {
  return {thinking, CallOptions{form, std::make_shared<const std::set<std::string>>(
                                          std::set<std::string>{"f", "g"})}};
}

MessagePiece Parse(const MessageOptions& options, std::string_view text, size_t first,
                   size_t rest) {
  MessageParser parser(options);
  MessagePiece whole;
  for (size_t size = first;; size = rest) {
    const MessagePiece piece = parser.Push(text.substr(0, size), size > text.size());
    whole.reasoning += piece.reasoning;
    whole.content += piece.content;
    whole.calls.insert(whole.calls.end(), piece.calls.begin(), piece.calls.end());
    if (size > text.size()) return whole;
    text.remove_prefix(size);
  }
}

MessagePiece ParseEveryWay(const MessageOptions& options, std::string_view text) {
  BOOST_TEST_INFO_SCOPE(text);
  MessagePiece whole = Parse(options, text, SIZE_MAX, 0);
  BOOST_TEST((Parse(options, text, 1, 1) == whole));
  for (size_t cut = 0; cut <= text.size(); ++cut) {
    BOOST_TEST((Parse(options, text, cut, SIZE_MAX) == whole), "cut at " << cut);
  }
  return whole;
}

void Check(const MessageOptions& options, std::string_view text, const MessagePiece& expected) {
  const MessagePiece found = ParseEveryWay(options, text);
  BOOST_TEST_INFO_SCOPE(text);
  BOOST_TEST(found.reasoning == expected.reasoning);
  BOOST_TEST(found.content == expected.content);
  BOOST_TEST((found.calls == expected.calls));
}

void CheckIsContent(const MessageOptions& options, const std::string& text) {
  Check(options, text, {.content = text});
}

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
  const MessageOptions hermes = Calls(CallForm::kHermes, Thinking::kOptional);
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
  const MessageOptions hermes = Calls(CallForm::kHermes, Thinking::kBegun);
  const std::string call = R"(<tool_call>{"name": "f"}</tool_call>)";
  Check(hermes, "So. " + call + "\n", {"So. ", "", {{"f", "{}"}}});
  Check(hermes, "So. " + call + "</think>No.", {"So. " + call, "No."});
  Check(hermes, "So. " + call + " Or", {"So. " + call + " Or"});
}

BOOST_AUTO_TEST_CASE(WhatIsNoCallIsKeptAsContent) {
  for (const char* text : {"a <tool", "Use <tool_call> tags. ", R"(<tool_call>{"name": "f", "argu)",
                           R"(x <tool_call>{"name": f}</tool_call>)", R"(<tool_call>{"name": 1})",
                           R"(<tool_call>{"name": "f", "arguments": [1]}</tool_call>)",
                           R"(<tool_call>{"name": "delete_all", "arguments": {}}</tool_call>)"}) {
    CheckIsContent(Calls(CallForm::kHermes), text);
  }
  for (const char* text : {R"({"name": "Ada", "parameters": {}})", R"( {"name": "f"} )", "{ x", " ",
                           R"(See {"name": "f", "parameters": {}})"}) {
    CheckIsContent(Calls(CallForm::kLlama), text);
  }
  MessageOptions formatted = Calls(CallForm::kHermes);
  formatted.calls->after_content = false;
  CheckIsContent(formatted, R"(["<tool_call>{"name": "f"}"])");
}

BOOST_AUTO_TEST_CASE(LlamaCalls) {
  MessageOptions llama = Calls(CallForm::kLlama);
  const std::string two =
      R"({"name": "f", "parameters": {"a": ";"}}; {"name": "g", "parameters": {}})";
  Check(llama, two, {.calls = {{"f", R"({"a": ";"})"}, {"g", "{}"}}});
  llama.calls->several = false;
  Check(llama, "<|python_tag|>" + two + "\n", {.calls = {{"f", R"({"a": ";"})"}}});
}

BOOST_AUTO_TEST_CASE(RandomTextIsParsedAlikeHoweverItIsSplit) {
  const std::vector<std::string_view> parts = {kThinkBegin,
                                               kThinkEnd,
                                               kCallBegin,
                                               kCallBegin,
                                               kCallEnd,
                                               "<",
                                               "</",
                                               "\n",
                                               " ",
                                               ";",
                                               "{",
                                               "}",
                                               "\"",
                                               "\\",
                                               "a",
                                               R"({"name": "f", "parameters": {"a": 1}})",
                                               R"({"name": "g", "arguments": {}})"};
  std::mt19937 random(1);
  size_t calls = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string text;
    for (auto count = random() % 9; count > 0; --count) text += parts[random() % parts.size()];
    const auto options = Calls(static_cast<CallForm>(round % 2), static_cast<Thinking>(round % 3));
    calls += ParseEveryWay(options, text).calls.size();
  }
  BOOST_TEST(calls > 50);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider
