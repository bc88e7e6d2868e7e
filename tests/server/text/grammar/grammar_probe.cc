// For each line {"body": request, "texts": [...], "walks": N}, prints the error, or which of the
// texts the request's grammar accepts and N answers that random tokens give under it. With
// "closing", they are that much more eager to close things. Tokens are bytes, unless the argument
// names a tokenizer's folder. With "pieces", walks often try one of those texts, and the calls in
// each are "read" as names and arguments. With "along", a text, it reports on the mask before each
// of the text's tokens, and with "check" it tests those masks too.
#include <bit>
#include <boost/json/serialize.hpp>
#include <ctime>
#include <iostream>
#include <numeric>
#include <random>
#include <utility>

#include "server/api/dialects/openai/chat_request.h"
#include "server/text/grammar/grammar_compiler.h"
#include "server/text/json.h"
#include "server/text/tokenizer/utf8.h"
#include "tests/server/api/dialects/byte_model.h"

namespace outrider {
namespace {

namespace json = boost::json;

constexpr int kLongestWalk = 3000;

// The token after the tokenizer's last ends an answer.
TokenId EndOf(const Tokenizer& tokenizer) { return tokenizer.Size(); }

bool Accepts(const Constraint& grammar, const Tokenizer& tokenizer, std::string_view text) {
  const auto matcher = grammar.Start();
  const auto accept = [&](TokenId token) { return matcher->Accept(token); };
  return std::ranges::all_of(tokenizer.Encode(text, false), accept) && accept(EndOf(tokenizer));
}

// They lean to ASCII.
std::vector<double> Leanings(const Tokenizer& tokenizer, double closing) {
  std::vector<double> weights(EndOf(tokenizer) + 1, closing);
  for (TokenId token = 0; token < EndOf(tokenizer); ++token) {
    const std::string_view bytes = tokenizer.TokenBytes(token);
    if (bytes.find_first_of("\"]},") != std::string::npos) continue;
    weights[token] = bytes.empty() || (bytes.front() & 0x80) != 0 ? 0.1 : 1;
  }
  return weights;
}

json::string Spelled(const Tokenizer& tokenizer, const std::vector<TokenId>& tokens) {
  std::string bytes;
  for (const TokenId token : tokens) bytes += tokenizer.TokenBytes(token);
  if (utf8::ValidLength(bytes) < bytes.size()) throw std::logic_error("an answer is not UTF-8");
  return json::string(bytes);
}

// All of them, or none.
bool AcceptAll(ConstraintMatcher& matcher, const std::vector<TokenId>& tokens) {
  size_t accepted = 0;
  while (accepted < tokens.size() && matcher.Accept(tokens[accepted])) ++accepted;
  if (accepted == tokens.size()) return true;
  for (; accepted > 0; --accepted) matcher.Undo();
  return false;
}

json::array ReadBack(const MessageOptions& options, const json::value& walk) {
  json::array texts;
  if (walk.is_null()) return texts;
  for (const auto& [kind, text] : MessageParser(options).Push(walk.as_string(), TextEnd::kWhole)) {
    if (kind != MessageEvent::Kind::kCallEnd) texts.emplace_back(text);
  }
  return texts;
}

// Null if it does not end.
json::value Walk(const Constraint& grammar, const Tokenizer& tokenizer,
                 const std::vector<double>& leanings, const json::array& pieces,
                 std::mt19937& random) {
  const auto matcher = grammar.Start();
  std::vector<uint32_t> mask(MaskWords(EndOf(tokenizer) + 1));
  std::vector<TokenId> tokens;
  while (std::ssize(tokens) < kLongestWalk) {
    if (!pieces.empty() && random() % 3 == 0) {
      const auto piece = tokenizer.Encode(pieces[random() % pieces.size()].as_string(), false);
      if (AcceptAll(*matcher, piece)) tokens.insert(tokens.end(), piece.begin(), piece.end());
    }
    matcher->FillMask(mask, [] { return false; });
    std::vector<TokenId> allowed;
    std::vector<double> weights;
    for (TokenId token = 0; token <= EndOf(tokenizer); ++token) {
      if ((mask[token / 32] >> token % 32 & 1) != 0)
        weights.push_back(leanings[allowed.emplace_back(token)]);
    }
    if (allowed.empty())
      throw std::logic_error("no token follows " + tokenizer.Decode(tokens, false));
    const TokenId token =
        allowed[std::discrete_distribution(weights.begin(), weights.end())(random)];
    if (!matcher->Accept(token)) throw std::logic_error("the mask and the matcher disagree");
    if (token == EndOf(tokenizer)) return Spelled(tokenizer, tokens);
    tokens.push_back(token);
  }
  return nullptr;
}

double CpuMilliseconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) * 1e3 + static_cast<double>(time.tv_nsec) / 1e6;
}

// Gives up at the first ask, the second and so on, until a mask is done. Returns how often it did.
int CheckGivingUp(ConstraintMatcher& matcher, const std::vector<uint32_t>& expected,
                  const std::vector<TokenId>& forced) {
  std::vector<uint32_t> mask(expected.size());
  int failures = 0;
  for (int patience = 0;; patience += 1 + patience / 4, ++failures) {
    int asks = 0;
    const GiveUp give_up = [&] { return asks++ >= patience; };
    matcher.Forced(give_up);
    asks = 0;
    if (matcher.FillMask(mask, give_up)) break;
  }
  if (mask != expected || matcher.Forced([] { return false; }) != forced) {
    throw std::logic_error("giving up has changed the matcher");
  }
  return failures;
}

void CheckEveryToken(ConstraintMatcher& matcher, const Tokenizer& tokenizer,
                     const std::vector<uint32_t>& mask) {
  for (TokenId token = 0; token <= EndOf(tokenizer); ++token) {
    const bool accepted = matcher.Accept(token);
    if (accepted) matcher.Undo();
    if (accepted != ((mask[token / 32] >> token % 32 & 1) != 0)) {
      throw std::logic_error("the mask and the matcher disagree on " + std::to_string(token));
    }
  }
}

json::object Along(const Constraint& grammar, const Tokenizer& tokenizer, std::string_view text,
                   bool check) {
  const auto matcher = grammar.Start();
  const auto impatient = grammar.Start();
  std::vector<uint32_t> mask(MaskWords(EndOf(tokenizer) + 1));
  json::array masks;
  std::vector<std::vector<uint32_t>> history;
  int give_ups = 0;
  for (const TokenId token : tokenizer.Encode(text, false)) {
    int asks = 0;
    const double start = CpuMilliseconds();
    matcher->FillMask(mask, [&] { return ++asks < 0; });
    const double filled = CpuMilliseconds();
    if (!matcher->Accept(token)) throw Error("the text does not fit. " + matcher->Fault());
    const double accepted = CpuMilliseconds();
    const int allowed = std::transform_reduce(mask.begin(), mask.end(), 0, std::plus(),
                                              [](uint32_t word) { return std::popcount(word); });
    masks.push_back(json::object{{"allowed", allowed},
                                 {"asks", asks},
                                 {"ms", filled - start},
                                 {"accept_ms", accepted - filled}});
    if (check) {
      matcher->Undo();
      give_ups += CheckGivingUp(*impatient, mask, matcher->Forced([] { return false; }));
      CheckEveryToken(*impatient, tokenizer, mask);
      impatient->Accept(token);
      matcher->Accept(token);
      history.push_back(mask);
    }
  }
  for (; !history.empty(); history.pop_back()) {
    matcher->Undo();
    matcher->FillMask(mask, [] { return false; });
    if (mask != history.back()) throw std::logic_error("a mask differs on the way back");
  }
  return {{"masks", masks}, {"give_ups", give_ups}};
}

json::object Answer(const json::value& line, TextModel& model, GrammarCompiler& compiler) {
  const json::value* thinking = line.as_object().if_contains("thinking");
  model.style.thinking =
      thinking != nullptr ? ThinkingNamed(thinking->as_string()) : Thinking::kNone;
  const json::value* form = line.as_object().if_contains("form");
  model.style.call_form = form == nullptr           ? &HermesForm()
                          : *form == "mistral_args" ? &MistralArgsForm()
                                                    : &CallFormNamed(form->as_string());
  const ThoughtForm* own_thoughts = model.style.call_form->Markup().thoughts;
  model.style.thought_form = own_thoughts != nullptr ? own_thoughts : &kThinkTags;
  const auto request = ReadCompletionRequest(Endpoint::kChat, Field(line.at("body")), model);
  const double start = CpuMilliseconds();
  double last_ask = start;
  double longest_ms = 0;
  const auto [grammar, bytes] = compiler.Compile(request.grammar.value(), [&] {
    const double now = CpuMilliseconds();
    longest_ms = std::max(longest_ms, now - std::exchange(last_ask, now));
    return false;
  });
  const double compile_ms = CpuMilliseconds() - start;
  if (const json::value* text = line.as_object().if_contains("along")) {
    json::object answer =
        Along(*grammar, model.tokenizer, text->as_string(), line.as_object().contains("check"));
    answer["compile_ms"] = compile_ms;
    answer["longest_ms_between_asks"] = longest_ms;
    answer["bytes"] = bytes;
    return answer;
  }

  json::array accepted;
  for (const json::value& text : line.at("texts").as_array()) {
    accepted.emplace_back(Accepts(*grammar, model.tokenizer, text.as_string()));
  }
  const json::value* closing = line.as_object().if_contains("closing");
  const std::vector<double> leanings =
      Leanings(model.tokenizer, closing != nullptr ? closing->to_number<double>() : 12);
  std::mt19937 random(1);
  const json::value* pieces = line.as_object().if_contains("pieces");
  json::array walks;
  while (std::ssize(walks) < line.at("walks").as_int64()) {
    walks.push_back(Walk(*grammar, model.tokenizer, leanings,
                         pieces != nullptr ? pieces->as_array() : json::array(), random));
  }
  json::object answer = {{"accepted", accepted}, {"walks", walks}};
  if (pieces == nullptr) return answer;
  json::array& read = answer["read"].emplace_array();
  for (const json::value& walk : walks) read.emplace_back(ReadBack(request.response.message, walk));
  return answer;
}

void Main(const char* tokenizer) {
  TextModel model = test::ByteModel(1 << 24);
  if (tokenizer != nullptr) model.tokenizer = Tokenizer::Load(tokenizer);
  const TokenId end = EndOf(model.tokenizer);
  model.vocabulary = std::max(model.vocabulary, end);
  GrammarCompiler compiler(model.tokenizer, end + 1, {end});
  const JsonOptions options = {.max_depth = 128, .keep_long_integers = true};
  for (std::string line; std::getline(std::cin, line);) {
    json::object answer;
    try {
      answer = Answer(ParseJson(line, options), model, compiler);
    } catch (const Error& error) {
      answer["error"] = error.what();
    }
    std::cout << answer << '\n' << std::flush;
  }
}

}  // namespace
}  // namespace outrider

int main(int argc, char** argv) {
  try {
    outrider::Main(argc > 1 ? argv[1] : nullptr);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
