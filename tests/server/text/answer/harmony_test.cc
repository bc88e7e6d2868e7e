#include <random>

#include "tests/server/text/answer/parse_every_way.h"

namespace outrider {
namespace {

using test::Check;
using test::CheckIsContent;

MessageOptions HarmonyOptions(Thinking thinking = Thinking::kOptional) {
  return test::Calls(HarmonyForm(), thinking);
}

const std::string kAnalysis = "<|channel|>analysis<|message|>";
const std::string kFinal = "<|channel|>final<|message|>";
const std::string kNext = "<|end|><|start|>assistant";
const std::string kCallOfF = "<|channel|>commentary to=functions.f <|constrain|>json<|message|>";

BOOST_AUTO_TEST_SUITE(harmony_format)

BOOST_AUTO_TEST_CASE(ChannelsPartThoughtsFromContent) {
  Check(HarmonyOptions(), kAnalysis + "a < b" + kNext + kFinal + " Yes.\n", {"a < b", " Yes.\n"});
  Check(HarmonyOptions(), kFinal + "Yes.<|return|>", {"", "Yes."});
  Check(HarmonyOptions(), "<|channel|>final <|constrain|>JSON<|message|>{}", {"", "{}"});
  Check(HarmonyOptions(),
        kAnalysis + "a" + kNext + "<|channel|>commentary<|message|>b" + kNext + kAnalysis + "c" +
            kNext + kFinal + "d",
        {"a\nc", "b\nd"});
  Check(HarmonyOptions(Thinking::kBegun), "a" + kNext + kFinal + "b", {"a", "b"});
  Check(HarmonyOptions(Thinking::kNone), "final<|end|>", {"", "final"});
}

BOOST_AUTO_TEST_CASE(ARecipientMakesACallWhereverItStands) {
  const std::string thought = kAnalysis + "a" + kNext;
  for (const std::string header :
       {"<|channel|>commentary to=functions.f <|constrain|>json", "<|channel|>commentary to=f",
        " to=functions.f<|channel|>commentary json", "<|channel|>analysis to=functions.f code",
        "<|channel|>commentary to=functions.f<|constrain|>json",
        "<|channel|>commentary to=functions.f<|channel|>commentary"}) {
    const std::string call = header + R"(<|message|>{"a": "<"})";
    Check(HarmonyOptions(), call, {.calls = {{"f", R"({"a": "<"})"}}});
    Check(HarmonyOptions(), thought + call + "<|call|>", {"a", "", {{"f", R"({"a": "<"})"}}});
  }
  Check(HarmonyOptions(), "<|channel|>commentary<|message|>Wait." + kNext + kCallOfF,
        {"", "Wait.", {{"f", "{}"}}});
  Check(HarmonyOptions(), kCallOfF + "ls -l", {.calls = {{"f", "ls -l"}}});
}

BOOST_AUTO_TEST_CASE(CallsAfterTheFirstMayBeDropped) {
  MessageOptions options = HarmonyOptions();
  const std::string text = HarmonyForm().Write({{{"f", "{\"a"}, {"g", "{}"}}}) + kFinal + "So.";
  Check(options, text, {"", "So.", {{"f", "{\"a"}, {"g", "{}"}}});
  options.calls->several = false;
  Check(options, text, {"", "So.", {{"f", "{\"a"}}});
}

BOOST_AUTO_TEST_CASE(AMessageToNoToolIsContent) {
  Check(HarmonyOptions(), "<|channel|>analysis to=python code<|message|>1+1",
        {"", "to=python 1+1"});
  MessageOptions options = HarmonyOptions();
  options.calls.reset();
  Check(options, kCallOfF + "{}", {"", "to=functions.f {}"});
  Check(options, " to=user" + kFinal + "Hi.", {"", "Hi."});
}

BOOST_AUTO_TEST_CASE(MissingMarkupLosesNoText) {
  CheckIsContent(HarmonyOptions(), " to be, or not");
  Check(HarmonyOptions(), "<|channel|>final Two words", {"", " Two words"});
  Check(HarmonyOptions(), "<|channel|>finalOne", {"", "One"});
  Check(HarmonyOptions(), "<|channel|>other?<|message|>a", {"", "a"});
  Check(HarmonyOptions(), kAnalysis + "a" + kFinal + "b", {"a", "b"});
  Check(HarmonyOptions(), kAnalysis + "a<|start|>assistant" + kFinal + "b", {"a", "b"});
  Check(HarmonyOptions(), kAnalysis + "a<|end|>\n" + kFinal + "b", {"a", "b"});
  Check(HarmonyOptions(), "<|channel|>commentary to=functions.f{}", {.calls = {{"f", "{}"}}});
  const std::string noise(3000, '!');
  BOOST_TEST(test::Parse(HarmonyOptions(), "<|channel|>" + noise, TextEnd::kCutOff, 1, 1).content ==
             noise);
}

BOOST_AUTO_TEST_CASE(MarkersMayBeMentioned) {
  const std::string text = "Use <|end|>, <|call|> or <|channel|>final, not <|start|>.";
  Check(HarmonyOptions(), kAnalysis + text + kNext + kFinal + text, {text, text});
  MessageOptions options = HarmonyOptions();
  options.has_grammar = true;
  const std::string json = R"({"a": ")" + kNext + kAnalysis + R"("})";
  Check(options, kFinal + json + "<|return|>", {"", json});
  Check(options, kCallOfF + json, {.calls = {{"f", json}}});
}

BOOST_AUTO_TEST_CASE(NoPartOfAHeaderShowsWhereAnAnswerIsCutOff) {
  const std::string thought = kAnalysis + "a<|end|>";
  const std::string header = "<|start|>assistant" + kCallOfF;
  for (size_t size = 2; size < header.size(); ++size) {
    Check(HarmonyOptions(), thought + header.substr(0, size), {"a"}, TextEnd::kCutOff);
  }
  Check(HarmonyOptions(), thought + header + "{\"a", {"a", "", {{"f", "{\"a"}}, true},
        TextEnd::kCutOff);
}

BOOST_AUTO_TEST_CASE(RandomMessagesAreParsedAlikeHoweverTheyAreSplit) {
  std::vector<std::string> parts = {kAnalysis, kFinal, kNext, kCallOfF, " to=", "functions.g",
                                    "final",   "json", "\n",  " ",      "<",    "<|",
                                    "{",       "}",    "\"",  "word"};
  parts.insert(parts.end(), std::begin(harmony::kMarkers), std::end(harmony::kMarkers));
  std::mt19937 random(1);
  size_t calls = 0;
  for (int round = 0; round < 1500; ++round) {
    std::string text;
    for (auto count = random() % 9; count > 0; --count) text += parts[random() % parts.size()];
    MessageOptions options = HarmonyOptions(static_cast<Thinking>(round % 3));
    options.has_grammar = random() % 4 == 0;
    options.calls->after_content = !options.has_grammar;
    calls += test::ParseEveryWay(options, text, static_cast<TextEnd>(1 + round % 2)).calls.size();
  }
  BOOST_TEST(calls > 100);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider
