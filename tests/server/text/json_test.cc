#include "server/text/json.h"

#include <fmt/core.h>

#include <bit>
#include <boost/test/unit_test.hpp>
#include <cmath>
#include <random>

#include "server/text/chat_template/chat_template.h"
#include "tests/support/errors.h"

namespace outrider {
namespace {

std::string ThroughATemplate(std::string_view json) {
  boost::json::object variables;
  variables["value"] = ParseJson(json, {.keep_long_integers = true});
  return ChatTemplate("{{ value | tojson }}").Render(variables);
}

BOOST_AUTO_TEST_SUITE(json_text)

BOOST_AUTO_TEST_CASE(EveryDoubleIsReadExactly) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 5000; ++round) {
    const auto number = round % 2 == 0 ? std::bit_cast<double>(random())
                                       : std::generate_canonical<double, 64>(random);
    if (!std::isfinite(number)) continue;
    BOOST_TEST(ParseJson(fmt::format("[{}]", number)).at(0).to_number<double>() == number);
    BOOST_TEST(ParseJson(fmt::format("{}", number)).to_number<double>() == number);
  }
}

BOOST_AUTO_TEST_CASE(IntegersOfAnySizeKeepTheirDigits) {
  const std::string text =
      "[9223372036854775807, 18446744073709551615, 25000000000000000001, -9223372036854775809]";
  BOOST_TEST(ThroughATemplate(text) == text);
  BOOST_TEST(ThroughATemplate("25000000000000000001") == "25000000000000000001");
  BOOST_TEST(RoundLongIntegers(ParseJson(text, {.keep_long_integers = true})) == ParseJson(text));
  BOOST_TEST(ParseJson(text).at(2) == 2.5e19);
}

BOOST_AUTO_TEST_CASE(HalfOfASurrogatePairBecomesTheReplacementCharacter) {
  BOOST_TEST(ParseJson(R"("a\ud83d")") == "a\uFFFD");
  BOOST_TEST(ParseJson(R"("\uDE00\ud83d\ud83d\ude00\ud83d\n")") == "\uFFFD\uFFFD😀\uFFFD\n");
  BOOST_TEST(ParseJson(R"("\\ud83d")") == R"(\ud83d)");
}

BOOST_AUTO_TEST_CASE(ErrorsNameTheirPlace) {
  test::CheckError([] { ParseJson("{\n \"é\": 1,\n \"é\": x}"); }, {"line 3, column 7"});
  test::CheckError([] { ParseJson("[] 1"); }, {"extra data", "line 1, column 4"});
  test::CheckError([] { ParseJson("[[[]]]", {.max_depth = 2}); }, {"more than 2 deep"});
  for (const char* cut : {"", "\"\\", "\"\\ud8", "\"\\ud83d", "[1."}) {
    test::CheckError([&] { ParseJson(cut); }, {"line 1"});
    BOOST_TEST(ParseJsonOrNull(cut).is_null());
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider
