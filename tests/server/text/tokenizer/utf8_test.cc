#include "server/text/tokenizer/utf8.h"

#include "tests/support/mutations.h"

namespace outrider::test {
namespace {

// The Unicode Standard's table of well-formed sequences. Later bytes are from 80 to BF.
struct Form {
  int first_low, first_high, second_low, second_high;
  size_t size;
};
constexpr Form kForms[] = {
    {0x00, 0x7F, 0, 0, 1},       {0xC2, 0xDF, 0x80, 0xBF, 2}, {0xE0, 0xE0, 0xA0, 0xBF, 3},
    {0xE1, 0xEC, 0x80, 0xBF, 3}, {0xED, 0xED, 0x80, 0x9F, 3}, {0xEE, 0xEF, 0x80, 0xBF, 3},
    {0xF0, 0xF0, 0x90, 0xBF, 4}, {0xF1, 0xF3, 0x80, 0xBF, 4}, {0xF4, 0xF4, 0x80, 0x8F, 4}};

// How many leading bytes follow the table, and how many their character needs.
std::pair<size_t, size_t> FollowTable(std::string_view bytes) {
  const auto within = [&](size_t at, int low, int high) {
    if (at >= bytes.size()) return false;
    const auto byte = static_cast<unsigned char>(bytes[at]);
    return byte >= low && byte <= high;
  };
  for (const Form& form : kForms) {
    if (!within(0, form.first_low, form.first_high)) continue;
    if (form.size == 1 || !within(1, form.second_low, form.second_high)) return {1, form.size};
    size_t size = 2;
    while (size < form.size && within(size, 0x80, 0xBF)) ++size;
    return {size, form.size};
  }
  return {0, 1};
}

struct Reading {
  size_t valid_length = 0;
  std::string settled;
  std::string unfinished;
};

Reading ReadByTable(std::string_view bytes) {
  Reading reading;
  for (size_t at = 0; at < bytes.size();) {
    const auto [size, needed] = FollowTable(bytes.substr(at));
    if (size == needed) {
      reading.settled += bytes.substr(at, size);
      if (reading.valid_length == at) reading.valid_length += size;
    } else if (at + size == bytes.size()) {
      reading.unfinished = bytes.substr(at);
    } else {
      reading.settled += utf8::kReplacementCharacter;
    }
    at += std::max<size_t>(size, 1);
  }
  return reading;
}

BOOST_AUTO_TEST_SUITE(utf8_text)

BOOST_AUTO_TEST_CASE(EveryCharacterComesBackFromEitherEnd) {
  std::vector<uint32_t> lost;
  for (char32_t code = 0; code <= 0x10FFFF; code = code == 0xD7FF ? 0xE000 : code + 1) {
    std::string text;
    utf8::Append(code, text);
    const utf8::Character first = utf8::First(text + "é");
    const utf8::Character last = utf8::Last("é" + text);
    const bool same = first.code == code && first.size == text.size() && last.code == code &&
                      last.size == text.size() && ReadByTable(text).valid_length == text.size();
    if (!same) lost.push_back(code);
  }
  BOOST_TEST(lost.empty(), "the first is " << (lost.empty() ? 0 : lost[0]));
}

BOOST_AUTO_TEST_CASE(AnyBytesInAnyPiecesReadAsTheStandardSays) {
  constexpr std::string_view kEdges[] = {"a",    "\x7F", "\x80", "\x80", "\x8F", "\x90", "\x9F",
                                         "\xA0", "\xBF", "\xBF", "\xC0", "\xC1", "\xC2", "\xDF",
                                         "\xE0", "\xE1", "\xED", "\xEF", "\xF0", "\xF1", "\xF4",
                                         "\xF5", "\xFF", "é",    "€",    "🦩"};
  Dice dice;
  for (int trial = 0; trial < 20'000; ++trial) {
    const std::string bytes = dice.Join(kEdges, 8);
    const Reading expected = ReadByTable(bytes);
    BOOST_TEST(utf8::ValidLength(bytes) == expected.valid_length);
    std::string held;
    std::string settled;
    for (size_t at = 0, size = 0; at < bytes.size(); at += size) {
      size = dice.Below(6);
      settled += utf8::TakeSettled(held += bytes.substr(at, size));
    }
    BOOST_TEST(settled == expected.settled);
    BOOST_TEST(held == expected.unfinished);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
