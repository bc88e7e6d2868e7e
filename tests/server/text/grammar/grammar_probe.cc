// For each line {"body": request, "texts": [...], "walks": N}, prints the error, or which of the
// texts the request's grammar accepts and N answers that random bytes give under it.
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <iostream>
#include <random>

#include "server/api/openai/completion_request.h"
#include "server/text/grammar/grammar_compiler.h"
#include "tests/server/api/openai/byte_model.h"

namespace outrider {
namespace {

namespace json = boost::json;

constexpr TokenId kEnd = 256;
constexpr int kLongestWalk = 3000;

bool Accepts(const Constraint& grammar, std::string_view text) {
  const auto matcher = grammar.Start();
  const auto accept = [&](unsigned char byte) { return matcher->Accept(byte); };
  return std::ranges::all_of(text, accept) && matcher->Accept(kEnd);
}

// Null if it does not end. It leans to what closes things, and to ASCII.
json::value Walk(const Constraint& grammar, const Tokenizer& tokenizer, std::mt19937& random) {
  const auto matcher = grammar.Start();
  std::vector<uint32_t> mask(MaskWords(kEnd + 1));
  std::vector<TokenId> tokens;
  while (std::ssize(tokens) < kLongestWalk) {
    matcher->FillMask(mask);
    std::vector<double> weights(kEnd + 1);
    for (TokenId token = 0; token <= kEnd; ++token) {
      const bool closes = token == kEnd || std::string_view("\"]},").find(
                                               static_cast<char>(token)) != std::string::npos;
      weights[token] = (mask[token / 32] >> token % 32 & 1) * (closes ? 12 : token < 128 ? 1 : 0.1);
    }
    const TokenId token = std::discrete_distribution(weights.begin(), weights.end())(random);
    if (!matcher->Accept(token)) throw std::logic_error("the mask and the matcher disagree");
    if (token == kEnd) return json::string(tokenizer.Decode(tokens, false));
    tokens.push_back(token);
  }
  return nullptr;
}

json::object Answer(const json::value& line, TextModel& model, GrammarCompiler& compiler) {
  const json::value* thinking = line.as_object().if_contains("thinking");
  model.style.thinking =
      thinking != nullptr ? ThinkingNamed(thinking->as_string()) : Thinking::kNone;
  const json::value* form = line.as_object().if_contains("form");
  model.style.call_form = CallFormNamed(form != nullptr ? form->as_string() : "hermes");
  const auto request = ReadCompletionRequest(Endpoint::kChat, Field(line.at("body")), model);
  const auto grammar = compiler.Compile(request.grammar.value()).constraint;

  json::array accepted;
  for (const json::value& text : line.at("texts").as_array()) {
    accepted.emplace_back(Accepts(*grammar, text.as_string()));
  }
  std::mt19937 random(1);
  json::array walks;
  while (std::ssize(walks) < line.at("walks").as_int64()) {
    walks.push_back(Walk(*grammar, model.tokenizer, random));
  }
  return {{"accepted", accepted}, {"walks", walks}};
}

void Main() {
  TextModel model = test::ByteModel(1 << 24);
  GrammarCompiler compiler(model.tokenizer, kEnd + 1, {kEnd});
  json::parse_options options;
  options.max_depth = 128;
  for (std::string line; std::getline(std::cin, line);) {
    json::object answer;
    try {
      answer = Answer(json::parse(line, {}, options), model, compiler);
    } catch (const Error& error) {
      answer["error"] = error.what();
    }
    std::cout << answer << '\n' << std::flush;
  }
}

}  // namespace
}  // namespace outrider

int main() {
  try {
    outrider::Main();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
