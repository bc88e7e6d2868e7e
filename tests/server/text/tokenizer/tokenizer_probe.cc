// Usage: tokenizer_probe FOLDER. Answers each line of JSON on standard input with one line.
//   {"encode": TEXT, "special": ADD} gives ids, and {"decode": IDS, "special": KEEP} gives text.
//   {"spell": ID} gives the token's spelling.
//   {"time": TEXT} gives the CPU seconds that encoding it takes, and then decoding it.

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <ctime>
#include <iostream>

#include "server/text/tokenizer/tokenizer.h"

namespace {

double CpuSeconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

boost::json::array Time(const outrider::Tokenizer& tokenizer, std::string_view text) {
  const double start = CpuSeconds();
  const auto ids = tokenizer.Encode(text, false);
  const double encoded = CpuSeconds();
  tokenizer.Decode(ids, false);
  return {encoded - start, CpuSeconds() - encoded};
}

boost::json::value Answer(const outrider::Tokenizer& tokenizer, const boost::json::object& query) {
  if (const auto* text = query.if_contains("time")) return Time(tokenizer, text->as_string());
  if (const auto* id = query.if_contains("spell")) {
    return boost::json::string(tokenizer.Spelling(id->to_number<outrider::TokenId>()));
  }
  const bool special = query.at("special").as_bool();
  if (const auto* text = query.if_contains("encode")) {
    const auto ids = tokenizer.Encode(text->as_string(), special);
    return boost::json::array(ids.begin(), ids.end());
  }
  std::vector<outrider::TokenId> ids;
  for (const auto& id : query.at("decode").as_array()) ids.push_back(id.as_int64());
  return boost::json::string(tokenizer.Decode(ids, !special));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: tokenizer_probe FOLDER");
  std::ios::sync_with_stdio(false);
  std::cin.tie(nullptr);
  const auto tokenizer = outrider::Tokenizer::Load(argv[1]);
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << Answer(tokenizer, boost::json::parse(line).as_object()) << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
