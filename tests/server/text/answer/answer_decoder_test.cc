#include "server/text/answer/answer_decoder.h"

#include <boost/test/unit_test.hpp>

namespace outrider {
namespace {

std::vector<TokenId> Bytes(std::string_view text) {
  std::vector<TokenId> tokens;
  for (const unsigned char byte : text) tokens.push_back(byte);
  return tokens;
}

AnswerDecoder MakeDecoder(std::vector<std::string> stops, AnswerOptions options = {}) {
  options.stop_strings = std::make_shared<std::vector<std::string>>(std::move(stops));
  return {Tokenizer::Bytes(), options};
}

BOOST_AUTO_TEST_CASE(AStopStringCutsTextTokensAndCountsAtItsLastToken) {
  AnswerDecoder decoder = MakeDecoder({"dog"});
  const AnswerPiece first = decoder.Push({.tokens = Bytes("a d"), .speculation = {1, 4, 2}});
  BOOST_TEST(first.text == "a ");
  BOOST_TEST(!first.finish);

  const AnswerPiece last = decoder.Push(
      {.tokens = Bytes("og eel"), .end = EndReason::kLength, .speculation = {2, 9, 7}});
  BOOST_TEST(last.text.empty());
  BOOST_TEST(last.tokens == Bytes("og"));
  BOOST_TEST((last.finish == FinishReason::kStop));
  BOOST_TEST(decoder.Counts().tokens == 5);
  BOOST_TEST(decoder.Counts().speculation.accepted_tokens == 4);
}

BOOST_AUTO_TEST_CASE(AStopTokenCountsButHasNoText) {
  AnswerDecoder decoder = MakeDecoder({"bc"});
  const AnswerPiece piece = decoder.Push({.tokens = Bytes("abc"), .end = EndReason::kStopToken});
  BOOST_TEST(piece.text == "ab");
  BOOST_TEST(piece.tokens == Bytes("abc"));
  BOOST_TEST((piece.finish == FinishReason::kStop));
}

BOOST_AUTO_TEST_CASE(LogprobsEndWithTheTokens) {
  const AnswerPiece piece =
      MakeDecoder({"b"}).Push({.tokens = Bytes("abc"), .logprobs = std::vector<TokenLogprobs>(3)});
  BOOST_TEST(piece.logprobs.size() == 2);
}

BOOST_AUTO_TEST_CASE(TheStopCanStayInTheText) {
  const Progress progress = {.tokens = Bytes("abcd"), .end = EndReason::kStopToken};
  BOOST_TEST(MakeDecoder({"bc"}, {.keep_stop = true}).Push(progress).text == "abc");
  BOOST_TEST(MakeDecoder({}, {.keep_stop = true}).Push(progress).text == "abcd");
}

BOOST_AUTO_TEST_CASE(AStopStringWithinMinTokensIsPassedOver) {
  const Progress progress = {.tokens = Bytes("ab-ab-")};
  BOOST_TEST(MakeDecoder({"ab"}, {.min_tokens = 1}).Push(progress).text.empty());
  BOOST_TEST(MakeDecoder({"ab"}, {.min_tokens = 2}).Push(progress).text == "ab-");
}

BOOST_AUTO_TEST_CASE(StopStringsApplyToWhatFollowsTheThought) {
  const auto text_of = [](Thinking thinking, const std::string& stop, std::string_view text) {
    return MakeDecoder({stop}, {.thinking = thinking})
        .Push({.tokens = Bytes(text), .end = EndReason::kLength})
        .text;
  };
  BOOST_TEST(text_of(Thinking::kBegun, "x", "axb</think>cxd") == "axb</think>c");
  BOOST_TEST(text_of(Thinking::kBegun, "x", "never closed x.") == "never closed x.");
  BOOST_TEST(text_of(Thinking::kOptional, "\n", "<think>\n</think>\n\na\nb") ==
             "<think>\n</think>\n\na");
  BOOST_TEST(text_of(Thinking::kOptional, "t", "<think></think>at") == "<think></think>a");
  BOOST_TEST(text_of(Thinking::kOptional, "t", "<thin>") == "<");
  BOOST_TEST(text_of(Thinking::kOptional, "t", "<thin") == "<");
  BOOST_TEST(text_of(Thinking::kBegun, "</think>", "a</think>b") == "a");
}

BOOST_AUTO_TEST_CASE(StopStringsPassOverHeaders) {
  const std::string before =
      "<|channel|>analysis<|message|>a<|end|><|start|>assistant to=f<|channel|>final<|message|>b<";
  AnswerDecoder decoder =
      MakeDecoder({"a"}, {.thinking = Thinking::kOptional, .thought_form = &kHarmony});
  BOOST_TEST(decoder.Push({.tokens = Bytes(before + "ac<|end|>")}).text == before);
}

BOOST_AUTO_TEST_CASE(TheTokensOfAThoughtAreCounted) {
  const auto count = [](const std::string& text) {
    AnswerDecoder decoder = MakeDecoder({}, {.thinking = Thinking::kBegun});
    decoder.Push({.tokens = Bytes(text), .end = EndReason::kLength});
    return decoder.Counts().reasoning_tokens;
  };
  BOOST_TEST(count("ab</think>cde") == 10);
  BOOST_TEST(count("\n\nab</think>cde") == 12);
}

BOOST_AUTO_TEST_CASE(ACharacterIsHeldUntilItIsWholeOrTheAnswerEnds) {
  AnswerDecoder decoder = MakeDecoder({});
  BOOST_TEST(decoder.Push({.tokens = Bytes("x\xE9\xAC")}).text == "x");
  const AnswerPiece last = decoder.Push({.tokens = Bytes("\xB1\xE9"), .end = EndReason::kLength});
  BOOST_TEST(last.text == "鬱\uFFFD");
  BOOST_TEST((last.finish == FinishReason::kLength));
}

}  // namespace
}  // namespace outrider
