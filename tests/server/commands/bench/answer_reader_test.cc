#include "server/commands/bench/answer_reader.h"

#include <boost/test/unit_test.hpp>

namespace outrider::bench {
namespace {

constexpr std::string_view kFirst = "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\r\n\r\n";
constexpr std::string_view kLast =
    ": comment\ndata:{\"choices\":[{\"text\":\"bc\",\"finish_reason\":\"stop\"}]}\n\n";
constexpr std::string_view kUsage =
    R"(data: {"choices":[],"usage":{"completion_tokens":5,"speculation":)"
    R"({"steps":1,"drafted_tokens":4,"accepted_tokens":3}}})"
    "\n\ndata: [DONE]\n\n";

// Part N comes at N + 1 seconds, byte by byte.
Outcome ReadAnswer(std::initializer_list<std::string_view> parts) {
  AnswerReader reader;
  double seconds = 0;
  for (const std::string_view part : parts) {
    ++seconds;
    for (const char& byte : part) reader.Take({&byte, 1}, seconds);
  }
  return std::move(reader).Finish();
}

BOOST_AUTO_TEST_SUITE(answer_reading)

BOOST_AUTO_TEST_CASE(TimesAreByTokensAndNotByEvents) {
  const Outcome outcome = ReadAnswer({kFirst, "", kLast, kUsage});
  BOOST_TEST(outcome.failure.empty());
  BOOST_TEST(outcome.first_token_seconds == 1);
  BOOST_TEST(*outcome.token_seconds == 0.5);
  BOOST_TEST((outcome.drafts == 1 && outcome.drafted_tokens == 4 && outcome.accepted_tokens == 3));
  BOOST_TEST(outcome.text_hash == std::hash<std::string>()("abc"));
}

BOOST_AUTO_TEST_CASE(OnlyWhatWasSeenIsTimed) {
  constexpr std::string_view kRole = "data: {\"choices\":[{\"delta\":{\"role\":\"a\"}}]}\n";
  constexpr std::string_view kOthersUsage = "data: {\"usage\":{\"completion_tokens\":5}}\n";
  BOOST_TEST(ReadAnswer({kRole, kFirst, kLast, kOthersUsage}).first_token_seconds == 2);
  BOOST_TEST(!ReadAnswer({kLast, kUsage}).token_seconds);
}

BOOST_AUTO_TEST_CASE(EachChoiceIsTimedByItself) {
  constexpr std::string_view kSecond = "data: {\"choices\":[{\"index\":1,\"text\":\"d\"}]}\n";
  constexpr std::string_view kEnd = "data: {\"choices\":[{\"index\":1,\"finish_reason\":\"s\"}]}\n";
  const Outcome outcome = ReadAnswer({kFirst, kSecond, kEnd, "", "", kLast, kUsage});
  BOOST_TEST(outcome.token_seconds.value() == 2);
  BOOST_TEST(outcome.text_hash == std::hash<std::string>()("abcd"));
  BOOST_TEST(!ReadAnswer({kFirst, kSecond, kLast, kUsage}).failure.empty());
}

BOOST_AUTO_TEST_CASE(AnAnswerThatIsNotWholeHasFailed) {
  BOOST_TEST(ReadAnswer({kFirst, kUsage}).failure == "the stream ended before the answer did");
  BOOST_TEST(ReadAnswer({kFirst, kLast}).failure.starts_with("the stream has no usage"));
  BOOST_TEST(
      ReadAnswer({kFirst, "data: {\"error\":{\"message\":\"no\"}}\n", kLast, kUsage}).failure ==
      "in the stream: no");
  BOOST_TEST(ReadAnswer({"data: <html>\n"}).failure.starts_with("an event is not JSON"));
  BOOST_TEST(DescribeRefusal(502, "Bad\nGateway") == "HTTP 502: Bad Gateway");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::bench
