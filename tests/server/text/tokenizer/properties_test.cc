// Seeded property tests of the tokenizer.

#include <fmt/core.h>

#include <algorithm>

#include "server/text/tokenizer/byte_alphabet.h"
#include "server/text/tokenizer/split_pattern.h"
#include "server/text/tokenizer/stream_decoder.h"
#include "server/text/tokenizer/utf8.h"
#include "tests/server/text/tokenizer/tiny_tokenizers.h"
#include "tests/support/mutations.h"

namespace outrider::test {
namespace {

namespace json = boost::json;

constexpr std::string_view kPattern =
    R"((?i:'s|'t)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kFragments[] = {
    "a", "a", "b",  "ab", " ",      " ",   "\n", "\r\n", "\t",   "7",       "42",     "'s",
    "é", "€", "世", "🦩", "\u0316", "<s>", "<s", "s>",   "\x7F", "<think>", "\u3000", {"\0", 1}};

// In Qwen's form, with a token for each of `bytes`.
json::value TinyByteLevel(std::string_view bytes) {
  json::value document = json::parse(R"({
    "added_tokens": [{"id": 0, "content": "<s>", "special": true},
                     {"id": 1, "content": "<think>", "normalized": true, "single_word": true,
                      "lstrip": false, "rstrip": false}],
    "normalizer": {"type": "NFC"},
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Digits", "individual_digits": false},
      {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": ""}},
      {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]},
    "decoder": {"type": "ByteLevel"},
    "model": {"type": "BPE", "ignore_merges": true, "merges": [], "vocab": {}}})");
  document.at_pointer("/pre_tokenizer/pretokenizers/1/pattern/Regex") = kPattern;
  json::object& vocab = document.at_pointer("/model/vocab").as_object();
  const auto add = [&](const std::string& name) { vocab.emplace(name, vocab.size() + 2); };
  for (const char byte : bytes) add(ToByteAlphabet({&byte, 1}));
  // Some of these end or start in the middle of a character.
  const std::pair<const char*, const char*> merges[] = {
      {"a", "b"}, {" ", " "}, {"a", "a"}, {" ", "ab"}, {"\xE2", "\x82"}, {"\xAC", "\xE2\x82"}};
  for (const auto& [left, right] : merges) {
    const json::array merge = {ToByteAlphabet(left), ToByteAlphabet(right)};
    document.at_pointer("/model/merges").as_array().push_back(merge);
    add(ToByteAlphabet(std::string(left) + right));
  }
  return document;
}

// Both kinds of tokenizer, able to spell any text.
std::vector<Tokenizer> CompleteTokenizers() {
  json::value sentence_piece = TinySentencePiece();
  std::string bytes;
  for (int byte = 0; byte < 256; ++byte) {
    bytes += static_cast<char>(byte);
    sentence_piece.at_pointer("/model/vocab")
        .as_object()
        .emplace(fmt::format("<0x{:02X}>", byte), 13 + byte);
  }
  // Its normalizer would add a space after each of these.
  sentence_piece.at("added_tokens") = json::array();
  return {LoadFrom(TinyByteLevel(bytes)), LoadFrom(sentence_piece), Tokenizer::Bytes()};
}

bool IsValid(std::string_view text) { return utf8::ValidLength(text) == text.size(); }

// Joins the stream's pieces, each of which must be whole characters.
std::string Streamed(const Tokenizer& tokenizer, const std::vector<TokenId>& tokens) {
  StreamDecoder stream(tokenizer, {.skip_special_tokens = false});
  std::string text;
  for (size_t i = 0; i <= tokens.size(); ++i) {
    const std::string piece = i < tokens.size() ? stream.Push(tokens[i]) : stream.Finish();
    BOOST_TEST(IsValid(piece));
    text += piece;
  }
  return text;
}

BOOST_FIXTURE_TEST_SUITE(properties, Dice)

BOOST_AUTO_TEST_CASE(TextComesBackWholeOrStreamed) {
  for (const Tokenizer& tokenizer : CompleteTokenizers()) {
    for (int trial = 0; trial < 1000; ++trial) {
      const std::string text = Join(kFragments, OneIn(100) ? 3000 : 20);
      const std::vector<TokenId> tokens = tokenizer.Encode(text, /*add_special_tokens=*/false);
      BOOST_TEST(tokenizer.Decode(tokens, /*skip_special_tokens=*/false) == text);
      BOOST_TEST(Streamed(tokenizer, tokens) == text);
    }
  }
}

BOOST_AUTO_TEST_CASE(AnyIdsStreamAsTheyDecode) {
  const std::vector<Tokenizer> tokenizers = CompleteTokenizers();
  for (int trial = 0; trial < 3000; ++trial) {
    const Tokenizer& tokenizer = Pick(tokenizers);
    std::vector<TokenId> tokens = tokenizer.Encode(Join(kFragments, 6), OneIn(2));
    for (TokenId& token : tokens) {
      if (OneIn(4)) token = static_cast<TokenId>(Below(tokenizer.Size() + 10)) - 5;
    }
    const std::string streamed = Streamed(tokenizer, tokens);
    BOOST_TEST(streamed == tokenizer.Decode(tokens, /*skip_special_tokens=*/false));
    if (&tokenizer == &tokenizers[1]) continue;
    // A byte-level text is its tokens' bytes, repaired at one go.
    std::string bytes;
    for (const TokenId token : tokens) bytes += tokenizer.TokenBytes(token);
    BOOST_TEST(streamed + "." == utf8::TakeSettled(bytes += '.'));
  }
}

BOOST_AUTO_TEST_CASE(ADamagedPatternIsRefusedOrLosesNoText) {
  constexpr std::string_view kSyntax[] = {"(", ")",  "[",   "]",      "|",    "*",   "+",   "?",
                                          ".", "\\", "{2}", "(?<=a)", "(?=)", "(?>", "\\p{"};
  Trials trials("regular expression");
  for (int trial = 0; trial < 1500; ++trial) {
    const std::string pattern = MutateText(std::string(kPattern), kSyntax, *this);
    const std::string text = Join(kFragments, 20);
    trials.Run(pattern, [&] {
      std::string joined;
      SplitPattern(pattern).Scan(text, [&](std::string_view span, bool is_match) {
        BOOST_TEST(((is_match || !span.empty()) && IsValid(span)));
        joined += span;
      });
      BOOST_TEST(joined == text);
    });
  }
  trials.CheckBothHappened();
}

BOOST_AUTO_TEST_CASE(DamagedFilesAreRefusedOrWork) {
  constexpr std::string_view kWords[] = {"\"", "0", "1", " ", "▁", "a", "\\", "[", "}"};
  const json::value documents[] = {TinySentencePiece(), TinyByteLevel("ab \xE2\x82\xAC")};
  const json::value config = json::parse(R"({
    "tokenizer_class": "LlamaTokenizer", "legacy": false, "add_prefix_space": true,
    "bos_token": "<s>", "eos_token": {"content": "</s>"}, "additional_special_tokens": ["42"],
    "added_tokens_decoder": {"20": {"content": "\n", "lstrip": true, "rstrip": true}}})");
  Trials trials("/tokenizer");
  for (int trial = 0; trial < 2000; ++trial) {
    const json::value& document = Pick(documents);
    const size_t damage = Below(5);
    std::string text = json::serialize(damage < 3 ? MutateJson(document, *this) : document);
    if (damage == 3) text = MutateText(text, kWords, *this);
    const std::string config_text =
        json::serialize(damage == 4 ? MutateJson(config, *this) : config);
    const TempDir folder;
    folder.Write("tokenizer.json", text);
    if (damage == 4 || OneIn(2)) folder.Write("tokenizer_config.json", config_text);
    trials.Run(text + config_text, [&] {
      const Tokenizer tokenizer = Tokenizer::Load(folder.Path());
      const std::vector<TokenId> tokens = tokenizer.Encode(Join(kFragments, 30), true);
      const auto is_known = [&](TokenId token) { return token >= 0 && token < tokenizer.Size(); };
      BOOST_TEST(std::ranges::all_of(tokens, is_known));
      BOOST_TEST(Streamed(tokenizer, tokens) == tokenizer.Decode(tokens, false));
    });
  }
  trials.CheckBothHappened();
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
