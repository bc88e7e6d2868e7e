#include "server/text/answer/stop_strings.h"

#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <optional>
#include <random>

namespace outrider {
namespace {

using Stops = std::vector<std::string>;

// The text before the match that ends first, by trying every end and start.
std::optional<std::string> Reference(const std::string& text, const Stops& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    for (size_t start = 0; start < end; ++start) {
      if (std::ranges::count(stops, text.substr(start, end - start)) > 0) {
        return text.substr(0, start);
      }
    }
  }
  return std::nullopt;
}

void CheckEverySplit(const std::string& text, const Stops& stops,
                     const std::optional<std::string>& before_match) {
  for (size_t first = 0; first <= text.size(); ++first) {
    for (size_t second = first; second <= text.size(); ++second) {
      StopStrings filter(std::make_shared<Stops>(stops));
      std::string output = filter.Push(text.substr(0, first));
      output += filter.Push(text.substr(first, second - first));
      output += filter.Push(text.substr(second));
      output += filter.Finish();
      BOOST_TEST_REQUIRE(output == before_match.value_or(text));
      BOOST_TEST_REQUIRE(filter.Match().has_value() == before_match.has_value());
    }
  }
}

BOOST_AUTO_TEST_CASE(TextEndsBeforeTheMatchHoweverItIsSplit) {
  CheckEverySplit("ant bee dog eel", {"dog"}, "ant bee ");
  CheckEverySplit("dog eel", {"dog"}, "");
  CheckEverySplit("do dot dodog", {"dog"}, "do dot do");
  CheckEverySplit("a🦩鬱𠮷é", {"鬱𠮷"}, "a🦩");
  CheckEverySplit("ant do", {"dog"}, std::nullopt);
  CheckEverySplit("ant", {}, std::nullopt);
}

BOOST_AUTO_TEST_CASE(TheMatchThatEndsFirstWinsAndThenTheLongest) {
  CheckEverySplit("xabcd", {"abcd", "bc"}, "xa");
  CheckEverySplit("xabcd", {"cd", "bcd"}, "xa");
}

BOOST_AUTO_TEST_CASE(OnlyAPossibleStartIsHeldBack) {
  StopStrings filter(std::make_shared<Stops>(Stops{"dog"}));
  BOOST_TEST(filter.Push("a do") == "a ");
  BOOST_TEST(filter.Push("t") == "dot");
}

BOOST_AUTO_TEST_CASE(RandomTextsAgreeWithTheReference) {
  std::mt19937 random(1);
  const auto word = [&](size_t length) {
    std::string text;
    while (text.size() < length) text += "ab"[random() % 2];
    return text;
  };
  for (int trial = 0; trial < 200; ++trial) {
    const std::string text = word(10);
    const Stops stops = {word(2 + random() % 4), word(3 + random() % 4)};
    CheckEverySplit(text, stops, Reference(text, stops));
  }
}

}  // namespace
}  // namespace outrider
