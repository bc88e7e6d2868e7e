#include "server/text/tokenizer/tokenizer.h"

#include <boost/test/unit_test.hpp>

#include "tests/server/text/tokenizer/tiny_tokenizers.h"
#include "tests/support/errors.h"
#include "tests/support/saved_forms.h"

namespace outrider::test {
namespace {

// Loading must fail with `message` once the value at `pointer` is replaced by `json`.
void CheckRefused(std::string_view pointer, std::string_view json, std::string_view message) {
  boost::json::value document = TinySentencePiece();
  document.at_pointer(pointer) = boost::json::parse(json);
  CheckError([&] { LoadFrom(document); }, {message, "tokenizer.json: "});
}

void CheckPatternRefused(std::string_view pattern, std::string_view message) {
  const boost::json::value split = {
      {"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", pattern}}}};
  CheckRefused("/pre_tokenizer", boost::json::serialize(split), message);
}

BOOST_AUTO_TEST_SUITE(tokenizer)

BOOST_AUTO_TEST_CASE(EncodesLittleMoreOfALongTextThanIsEnough) {
  const Tokenizer tokenizer = Tokenizer::Bytes();
  std::string text;
  for (int i = 0; i < 100'000; ++i) text += "aé";
  const std::vector<TokenId> all = tokenizer.Encode(text, false);
  BOOST_TEST(tokenizer.EncodeBeginning(text, false, all.size()) == all);
  for (const size_t enough : {0, 100, 101, 102}) {
    const std::vector<TokenId> some = tokenizer.EncodeBeginning(text, false, enough);
    BOOST_TEST((some.size() > enough && some.size() <= 4 * (enough + 1)));
    BOOST_TEST(std::equal(some.begin(), some.end(), all.begin()));
  }
}

BOOST_AUTO_TEST_CASE(DescribesItsTokens) {
  const Tokenizer tokenizer = LoadFrom(TinySentencePiece());
  BOOST_TEST(tokenizer.Size() == 13);
  BOOST_TEST(tokenizer.Find("▁a").value_or(-1) == 3);
  BOOST_TEST(tokenizer.Find("<think>").value_or(-1) == 12);
  BOOST_TEST(!tokenizer.Find(" a"));
  BOOST_TEST(!tokenizer.Find(""));
  BOOST_TEST(tokenizer.TokenBytes(3) == " a");
  BOOST_TEST(tokenizer.TokenBytes(4) == "\xE2");
  for (const TokenId undefined : {-1, 11, 13}) BOOST_TEST(tokenizer.TokenBytes(undefined).empty());
  BOOST_TEST(tokenizer.Spelling(4) == "<0xE2>");
  for (const TokenId undefined : {-1, 11, 13}) BOOST_TEST(tokenizer.Spelling(undefined).empty());
  BOOST_TEST(tokenizer.IsSpecial(0));
  BOOST_TEST(!tokenizer.IsSpecial(12));
}

BOOST_AUTO_TEST_CASE(StandInShowsEveryId) {
  const Tokenizer bytes = Tokenizer::Bytes();
  BOOST_TEST(bytes.Encode(" é\n", true) == (std::vector{0x20, 0xC3, 0xA9, 0x0A}));
  for (TokenId id = 256; id < 1000; ++id) {
    const std::string text = bytes.Decode(std::vector{id}, true);
    BOOST_TEST((text.size() == 1 && text[0] >= ' ' && text[0] <= '~'));
    BOOST_TEST(bytes.Spelling(id) == bytes.Spelling(text[0]));
  }
  BOOST_TEST(bytes.Spelling(' ') + bytes.Spelling('a') + bytes.Spelling(0xFF) == "Ġaÿ");
}

BOOST_AUTO_TEST_CASE(RefusesInvalidUtf8) {
  const Tokenizer bytes = Tokenizer::Bytes();
  for (const char* text : {"ab\x80", "ab\xE2\x82", "ab\xC0\xAF", "ab\xED\xA0\x80"}) {
    CheckError([&] { bytes.Encode(text, false); }, {"not valid UTF-8 at byte 2"});
  }
}

BOOST_AUTO_TEST_CASE(RefusesUnsupportedComponentsByName) {
  CheckRefused("/model/type", R"("Unigram")", R"(model.type: "Unigram" is not supported)");
  CheckRefused("/model", R"({"type": "BPE", "dropout": 0.5})", "model.dropout");
  CheckRefused("/model", R"({"type": "BPE", "end_of_word_suffix": "</w>"})", R"(suffix: "</w>")");
  CheckRefused("/normalizer/normalizers/0/type", R"("NFKC")", R"(normalizers[0].type: "NFKC")");
  CheckRefused("/normalizer/normalizers/1/pattern", R"({"Regex": " +"})", R"(pattern: {"Regex")");
  CheckRefused("/pre_tokenizer", R"({"type": "Whitespace"})", R"(tokenizer.type: "Whitespace")");
  CheckRefused("/pre_tokenizer", R"({"type": "Split", "pattern": {"Glob": "*"}})", R"({"Glob")");
  CheckRefused("/pre_tokenizer",
               R"({"type": "Split", "pattern": {"String": " "}, "behavior": "Doubled"})",
               R"(pre_tokenizer.behavior: "Doubled" is not supported)");
  CheckRefused("/post_processor/type", R"("BertProcessing")", R"(.type: "BertProcessing")");
  CheckRefused("/decoder", R"({"type": "WordPiece"})", R"(decoder.type: "WordPiece")");
  CheckRefused("/decoder", "null", "decoder: null");
  CheckRefused("/decoder/decoders/3/stop", "1", "decoder.decoders[3].stop: 1");
}

BOOST_AUTO_TEST_CASE(RefusesPatternsThatItWouldMisread) {
  CheckPatternRefused(R"(\w+)", R"(pattern.Regex: the regular expression's "\w")");
  CheckPatternRefused(R"(\p{Han})", R"("\p{Han}")");
  CheckPatternRefused("[a-z&&b]", R"("&&")");
  CheckPatternRefused("a{1,3}+", R"("}+")");
  CheckPatternRefused("(?m:.)", R"("(?m")");
  CheckPatternRefused("a\\", R"("\")");
  CheckPatternRefused(R"(\p{L)", R"("\p{L")");
  CheckPatternRefused("(a", "pattern.Regex: not a valid regular expression");
}

BOOST_AUTO_TEST_CASE(NamesTheMalformedField) {
  CheckRefused("/model", "[]", "model: must be an object");
  CheckRefused("/model", R"({"type": "BPE"})", "model.vocab: is missing");
  for (const char* id : {"-1", "1.5", R"("7")", "2000000000"}) {
    CheckRefused("/model/vocab/b", id, "model.vocab.b: must be a token id");
  }
  CheckRefused("/model/vocab/b", "2", R"(model.vocab: id 2 is given to both "a" and "b")");
  for (const char* merge : {R"("ab")", R"("a b c")", R"(["a"])", R"(["a", 1])", "3"}) {
    CheckRefused("/model/merges/0", merge, "model.merges[0]: must be two tokens");
  }
  CheckRefused("/model/merges/0", R"("a z")", R"(merges[0]: "z" is not in the vocabulary)");
  CheckRefused("/model/merges/0", R"("a b")", R"(merges[0]: "ab" is not in the vocabulary)");
  CheckRefused("/model/byte_fallback", "1", "model.byte_fallback: must be true or false");
  CheckRefused("/added_tokens/1/content", R"("")", "added_tokens[1].content: must not be empty");
  CheckRefused("/added_tokens/1/content", R"("a")", R"([1]: "a" has both id 2 and id 12)");
  CheckRefused("/normalizer/normalizers/1/pattern/String", R"("")", "String: must not be empty");
  CheckRefused("/post_processor/special_tokens/<s>/ids/0", "13", "13 is not in the vocabulary");
  CheckRefused("/post_processor/single", "[]", "post_processor.single: must hold");
}

BOOST_AUTO_TEST_CASE(RefusesAnAbsurdNumberOfSteps) {
  const boost::json::array steps(65, {{"type", "Digits"}});
  const boost::json::value sequence = {{"type", "Sequence"}, {"pretokenizers", steps}};
  CheckRefused("/pre_tokenizer", boost::json::serialize(sequence), "has more than 64 steps");
}

BOOST_AUTO_TEST_CASE(StopsAPatternThatBacktracksWithoutEnd) {
  boost::json::value document = TinySentencePiece();
  document.at("pre_tokenizer") = {
      {"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", "(?:a+)+[bc]"}}}};
  const Tokenizer tokenizer = LoadFrom(document);
  CheckError([&] { tokenizer.Encode(std::string(64, 'a'), false); }, {"match limit"});
}

BOOST_AUTO_TEST_CASE(FilesReadTheSameHoweverTheyWereSaved) {
  boost::json::value document = TinySentencePiece();
  document.at_pointer("/model/vocab/b") = 7.0;
  const std::vector<std::string> files = SavedJsonForms(boost::json::serialize(document));
  const std::vector<std::string> configs = SavedJsonForms(R"({"eos_token": "<é>"})");
  for (size_t form = 0; form < files.size(); ++form) {
    const TempDir folder;
    folder.Write("tokenizer.json", files[form]);
    folder.Write("tokenizer_config.json", configs[form]);
    BOOST_TEST(Tokenizer::Load(folder.Path()).Encode("ab<é>", true) == (std::vector{0, 3, 7, 13}));
  }
}

BOOST_AUTO_TEST_CASE(NamesTheBadFile) {
  const TempDir folder;
  const auto load = [&] { Tokenizer::Load(folder.Path()); };
  CheckError(load, {"tokenizer.json: cannot be read"});
  const std::string json = boost::json::serialize(TinySentencePiece());
  folder.Write("tokenizer.json", json.substr(0, json.size() / 2));
  CheckError(load, {"tokenizer.json:1: not valid JSON"});
  folder.Write("tokenizer.json", json);
  folder.Write("tokenizer_config.json", R"({"split_special_tokens": true})");
  CheckError(load, {"tokenizer_config.json: split_special_tokens: true is not supported"});
  folder.Write("tokenizer_config.json", R"({"added_tokens_decoder": {"x": {"content": "y"}}})");
  CheckError(load, {"tokenizer_config.json: added_tokens_decoder.x: the key must be a token id"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
