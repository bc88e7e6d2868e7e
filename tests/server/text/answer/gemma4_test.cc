#include <boost/algorithm/string/replace.hpp>
#include <random>

#include "server/text/calls/quoted_values.h"
#include "server/text/json.h"
#include "tests/server/text/answer/parse_every_way.h"

namespace outrider {
namespace {

using test::Check;
using test::CheckIsContent;

MessageOptions GemmaOptions(Thinking thinking = Thinking::kOptional) {
  return test::Calls(Gemma4Form(), thinking);
}

// A backtick stands for the quote token.
std::string GemmaCall(const std::string& rest) {
  return "<|tool_call>call:" + boost::replace_all_copy(rest, "`", kQuoteToken);
}

void CheckGemmaArguments(const std::string& written, const std::string& json) {
  Check(GemmaOptions(), GemmaCall("f" + written + "<tool_call|>"), {.calls = {{"f", json}}});
}

BOOST_AUTO_TEST_SUITE(gemma4)

BOOST_AUTO_TEST_CASE(AThoughtLosesItsLabelAndItsLastNewline) {
  Check(GemmaOptions(), "<|channel>thought\na\n\n<channel|>b", {"a\n", "b"});
  Check(GemmaOptions(), "<|channel>thought<channel|>b", {"", "b"});
  Check(GemmaOptions(), "<|channel>though\n", {"though\n"});
  Check(GemmaOptions(Thinking::kBegun), "thought so<channel|>b", {"thought so", "b"});
  Check(GemmaOptions(Thinking::kBegun), "<|channel>thought\na<channel|>", {"a"});
}

BOOST_AUTO_TEST_CASE(ThoughtsAndStrayEndsMayStandAnywhereBeforeACall) {
  Check(GemmaOptions(Thinking::kNone), "<|channel>thought\n<channel|>a", {"", "a"});
  Check(GemmaOptions(), "<|channel>thought\na<channel|>b <|channel>thought\nc<channel|>d<channel|>",
        {"a\nc", "b d"});
  CheckGemmaArguments("{a:`<|channel>thought`}", R"({"a": "<|channel>thought"})");
  MessageOptions options = GemmaOptions();
  options.has_grammar = true;
  CheckIsContent(options, R"({"a": "<|channel><channel|>"})");
}

BOOST_AUTO_TEST_CASE(CallsFollowThoughtsAndContent) {
  const std::string calls = GemmaCall("f{}<tool_call|>") + GemmaCall("get{a:1}<tool_call|>");
  const std::vector<test::WholeCall> read = {{"f", "{}"}, {"get", R"({"a": 1})"}};
  Check(GemmaOptions(), "<|channel>thought\na<channel|>b\n" + calls + "c", {"a", "b\nc", read});
  Check(GemmaOptions(Thinking::kBegun), "never closed" + calls, {"never closed", "", read});
  CheckIsContent(GemmaOptions(), GemmaCall("other{a:`b`}<tool_call|>"));
  CheckIsContent(GemmaOptions(), "<|tool_call> opens a call");
}

BOOST_AUTO_TEST_CASE(ArgumentsBecomeJson) {
  CheckGemmaArguments("{a:`x, \"y\"}\n\\`,b c:-1.50e3,d:[true,null,[],{e:``}],`f:g`:{}}",
                      R"({"a": "x, \"y\"}\n\\", "b c": -1.50e3, "d": [true, null, [], {"e": ""}], )"
                      R"("f:g": {}})");
  CheckGemmaArguments("{a:`<tool_call|>`,b:`12`}", R"({"a": "<tool_call|>", "b": "12"})");
  const std::string json = R"({"": 25000000000000000001, "A:": ["<", 0.5], "b": {" c": false}})";
  Check(GemmaOptions(), Gemma4Form().Write({{{"f", json}}}), {.calls = {{"f", json}}});
}

BOOST_AUTO_TEST_CASE(SlipsStillGiveJson) {
  CheckGemmaArguments(R"({ "a" : "b\"" , c : None, d: New York ,})",
                      R"({"a": "b\"", "c": null, "d": "New York"})");
  CheckGemmaArguments("{a:,b}}", R"({"a": null, "b": null})");
  CheckGemmaArguments("{a:[{b:1", R"({"a": [{"b": 1}]})");
  CheckGemmaArguments("{a:12`}", R"({"a": "12"})");
  CheckGemmaArguments("", "{}");
  Check(GemmaOptions(), GemmaCall("f{a:1"), {.calls = {{"f", R"({"a": 1})"}}});
}

BOOST_AUTO_TEST_CASE(ACallThatIsCutOffHasItsArgumentsSoFar) {
  for (const auto& [written, json] : {std::pair{"f{a:`b<c", R"({"a": "b<c)"},
                                      {"f{a:12", R"({"a": 12)"},
                                      {"f{a:1,ke", R"({"a": 1, "ke)"}}) {
    Check(GemmaOptions(), GemmaCall(written), {"", "", {{"f", json}}, true}, TextEnd::kCutOff);
  }
  Check(GemmaOptions(), "a" + GemmaCall("ge"), {"", "a"}, TextEnd::kCutOff);
}

BOOST_AUTO_TEST_CASE(RandomCallsAreParsedAlikeAndCloseAsJson) {
  const std::vector<std::string> parts = {"`",
                                          "`a`",
                                          "a",
                                          ":",
                                          "b:",
                                          ",",
                                          "1",
                                          " ",
                                          "\n",
                                          "<",
                                          "{",
                                          "}",
                                          "[",
                                          "]",
                                          "<tool_call|>",
                                          "<channel|>",
                                          "<|channel>",
                                          "\"c\"",
                                          GemmaCall("g{")};
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string rest = round % 4 == 0 ? "" : "f{";
    for (auto count = random() % 9; count > 0; --count) rest += parts[random() % parts.size()];
    const auto end = static_cast<TextEnd>(1 + round / 4 % 2);
    const std::string text = GemmaCall(rest).substr(round % 4 == 0 ? GemmaCall("").size() : 0);
    const auto message =
        test::ParseEveryWay(GemmaOptions(static_cast<Thinking>(round % 3)), text, end);
    if (end == TextEnd::kCutOff || Contains(rest, "`")) continue;
    for (const test::WholeCall& call : message.calls) {
      BOOST_TEST(ParseJsonOrNull(call.arguments).is_object(), text << " gives " << call.arguments);
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider
