#include "runtime/checkpoint/vocabulary_file.h"

#include "tests/support/errors.h"
#include "tests/support/temp_dir.h"

namespace outrider::test {

BOOST_FIXTURE_TEST_SUITE(vocabulary_file, TempDir)

BOOST_AUTO_TEST_CASE(IsEmptyWithoutATokenizer) { BOOST_TEST(ReadVocabulary(Path()).empty()); }

BOOST_AUTO_TEST_CASE(JoinsTheModelAndTheAddedTokens) {
  Write("tokenizer.json", R"({"model": {"type": "BPE", "vocab": {"Ġa": 1, "<s>": 0}},
      "added_tokens": [{"id": 0, "content": "<s>"}, {"id": 3, "content": "<think>"}]})");
  std::string listing;
  for (const VocabularyEntry& entry : ReadVocabulary(Path())) {
    listing += entry.text + (entry.added ? "+," : ",");
  }
  BOOST_TEST(listing == "<s>+,Ġa,,<think>+,");
}

BOOST_AUTO_TEST_CASE(RefusesBadFiles) {
  const auto check = [&](std::string_view contents, std::string_view cause) {
    Write("tokenizer.json", contents);
    CheckError([&] { ReadVocabulary(Path()); }, {"tokenizer.json", cause});
  };
  check("{}", "model.vocab must be an object");
  check(R"({"model": {"type": "Unigram", "vocab": []}})", "Unigram");
  check(R"({"model": {"vocab": {"a": 2000000000}}})", "2000000000");
  check(R"({"model": {"vocab": {"a": 0, "b": 0}}})", "same id");
  check(R"({"model": {"vocab": {}}, "added_tokens": [{"id": 0}]})", "added_tokens[0].content");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace outrider::test
