#include "server/text/tokenizer/stream_decoder.h"

#include <boost/test/unit_test.hpp>

#include "tests/server/text/tokenizer/tiny_tokenizers.h"

namespace outrider::test {
namespace {

// Each token's piece followed by "|", and then what Finish returns.
std::string Pieces(const Tokenizer& tokenizer, const std::vector<TokenId>& tokens,
                   StreamDecoderOptions options = {}) {
  StreamDecoder stream(tokenizer, options);
  std::string pieces;
  for (const TokenId token : tokens) pieces += stream.Push(token) + "|";
  return pieces + stream.Finish();
}

BOOST_AUTO_TEST_SUITE(stream_decoder)

BOOST_AUTO_TEST_CASE(HoldsACharacterUntilItsLastByte) {
  const Tokenizer bytes = Tokenizer::Bytes();
  BOOST_TEST(Pieces(bytes, bytes.Encode("a🦩é", true)) == "a||||🦩||é|");
  BOOST_TEST(Pieces(bytes, {'a', 0xF0, 0x9F, 0xA6}) == "a||||\uFFFD");
}

BOOST_AUTO_TEST_CASE(ReplacesBadBytesAsSoonAsTheyAreKnown) {
  const Tokenizer bytes = Tokenizer::Bytes();
  BOOST_TEST(Pieces(bytes, {0x80, 0xC0, 0xFF}) == "\uFFFD|\uFFFD|\uFFFD|");
  BOOST_TEST(Pieces(bytes, {0xE2, 0x82, 'x'}) == "||\uFFFDx|");
  BOOST_TEST(Pieces(bytes, {0xE2, 0xC3, 0xA9}) == "|\uFFFD|é|");
  // The starts of an overlong form, a surrogate and a code past the last.
  for (const std::vector<TokenId>& start :
       {std::vector{0xE0, 0x9F}, std::vector{0xED, 0xA0}, std::vector{0xF4, 0x90}}) {
    BOOST_TEST(Pieces(bytes, start) == "|\uFFFD\uFFFD|");
  }
}

BOOST_AUTO_TEST_CASE(DropsTheLeadingSpaceOnlyOfAFreshText) {
  const Tokenizer tokenizer = LoadFrom(TinySentencePiece());
  BOOST_TEST(Pieces(tokenizer, {3, 3}) == "a| a|");
  BOOST_TEST(Pieces(tokenizer, {1, 3}) == "| a|");
  BOOST_TEST(Pieces(tokenizer, {0, 3}) == "|a|");
  BOOST_TEST(Pieces(tokenizer, {0, 3}, {.skip_special_tokens = false}) == "<s>| a|");
  BOOST_TEST(Pieces(tokenizer, {3, 3}, {.continues_text = true}) == " a| a|");
}

BOOST_AUTO_TEST_CASE(SettlesFallbackBytesAsARun) {
  const Tokenizer tokenizer = LoadFrom(TinySentencePiece());
  BOOST_TEST(Pieces(tokenizer, {4, 5, 6, 3}) == "|||€ a|");
  BOOST_TEST(Pieces(tokenizer, {4, 5, 6}) == "|||€");
  BOOST_TEST(Pieces(tokenizer, {4, 5, 2}) == "||\uFFFD\uFFFDa|");
  BOOST_TEST(Pieces(tokenizer, {4, 5, 6, 4}) == "||||\uFFFD\uFFFD\uFFFD\uFFFD");
}

BOOST_AUTO_TEST_CASE(UndefinedIdsAddNothing) {
  const Tokenizer tokenizer = LoadFrom(TinySentencePiece());
  BOOST_TEST(Pieces(tokenizer, {-1, 3, 4, 11, 5, 13, 6, 12}) == "|a||||||€<think>|");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
