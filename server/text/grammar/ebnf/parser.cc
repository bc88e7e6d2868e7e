#include "server/text/grammar/ebnf/parser.h"

#include <fmt/core.h>

#include "server/text/grammar/checkpoint.h"
#include "server/text/tokenizer/utf8.h"

namespace outrider::ebnf {
namespace {

// Programs that write grammars nest them deeper than anyone does a schema.
constexpr int kMaxGroupDepth = 256;

}  // namespace

// Outside of its groups, a rule of Lark's ends with its line.
void Parser::Skip() {
  if (depth_ > 0 || scanner_.GetNotation() == Notation::kGbnf) return scanner_.SkipSpace();
  scanner_.SkipBlanks();
}

Choice Parser::Alternatives() {
  Choice alternatives;
  size_t end = 0;
  do {
    Sequence& sequence = alternatives.emplace_back();
    Skip();
    while (std::optional<Sequence> part = Atom()) {
      while (const std::optional<Counts> counts = Repeat()) {
        if (counts->least > counts->most) scanner_.Refuse("a repeat's counts are out of order");
        part = Repeated(std::move(*part), counts->least, counts->most);
      }
      Checkpoint(1 + part->size() / 8);
      sequence.insert(sequence.end(), part->begin(), part->end());
    }
    end = scanner_.Place();
    scanner_.SkipSpace();
  } while (scanner_.Take("|"));
  scanner_.GoBack(end);
  return alternatives;
}

Sequence Parser::Group(std::string_view closing) {
  const size_t opening = scanner_.Place() - 1;
  if (++depth_ > kMaxGroupDepth) {
    scanner_.RefuseAt(opening, fmt::format("groups may nest {} deep", kMaxGroupDepth));
  }
  Choice alternatives = Alternatives();
  if (!scanner_.Take(closing)) {
    scanner_.RefuseNext(
        fmt::format("`{}` to close the group of line {}", closing, scanner_.LineOf(opening)));
  }
  --depth_;
  if (alternatives.size() == 1) return std::move(alternatives.front());
  return {result_.Add(std::move(alternatives))};
}

std::optional<Parser::Counts> Parser::Repeat() {
  Skip();
  if (scanner_.Take("*")) return Counts{0, kUnlimited};
  if (scanner_.Take("+")) return Counts{1, kUnlimited};
  if (scanner_.Take("?")) return Counts{0, 1};
  if (scanner_.Take("{")) return CountsInBraces();
  if (scanner_.GetNotation() == Notation::kLark && scanner_.Take("~")) return CountsAfterTilde();
  return std::nullopt;
}

Parser::Counts Parser::CountsInBraces() {
  Skip();
  const std::optional<int> least = scanner_.Count();
  std::optional<int> most = least;
  Skip();
  if (scanner_.Take(",")) {
    Skip();
    // As XGrammar prints a repeat with no most.
    most = scanner_.Take("-1") ? kUnlimited : scanner_.Count();
    Skip();
  }
  if (!least && !most) scanner_.RefuseNext("a count");
  if (!scanner_.Take("}")) scanner_.RefuseNext("`}`");
  return {least.value_or(0), most.value_or(kUnlimited)};
}

Parser::Counts Parser::CountsAfterTilde() {
  const auto count = [&] {
    Skip();
    const std::optional<int> number = scanner_.Count();
    if (!number) scanner_.RefuseNext("a count, since `~` is supported only as a repeat");
    Skip();
    return *number;
  };
  const int least = count();
  return {least, scanner_.Take("..") ? count() : least};
}

Sequence Parser::Repeated(Sequence body, int least, int most) {
  if (most == 0 || body.empty()) return {};
  const bool is_single = body.size() == 1 && body.front().least == 1 && body.front().most == 1;
  return {(is_single ? body.front() : result_.Add({std::move(body)})).Times(least, most)};
}

Symbol Parser::Use(std::string_view name, size_t place) {
  const auto [entry, is_new] = names_.try_emplace(name);
  if (is_new) entry->second = {result_.Add({}), place};
  return entry->second.symbol;
}

void Parser::Define(std::string_view name, size_t place, Choice alternatives) {
  const int rule = Use(name, place).index;
  const std::string label = fmt::format("line {}: the rule `{:.64}`", scanner_.LineOf(place), name);
  if (!result_.labels.emplace(rule, label).second) {
    throw Error(label + " is defined twice: join its alternatives with |");
  }
  result_.rules[rule] = std::move(alternatives);
}

Sequence Parser::Text(std::u32string_view text) {
  if (text.empty()) return {};
  std::string bytes;
  for (const char32_t code : text) utf8::Append(code, bytes);
  return {AddTerminal({schema::Literal(bytes)})};
}

Symbol Parser::OneOf(const schema::CharacterSet& characters) {
  if (characters.Ranges().empty()) return result_.Add({});
  return AddTerminal({schema::ClassOf(characters), /*is_class=*/true});
}

Symbol Parser::AddTerminal(Terminal terminal) {
  result_.terminals.push_back(std::move(terminal));
  return {.is_terminal = true, .index = static_cast<int>(result_.terminals.size()) - 1};
}

void Parser::RefuseTokens() const {
  if (scanner_.Sees("<") || scanner_.Sees("!<")) {
    scanner_.Refuse(
        "tokens, such as <think> or <[42]>, are not supported: write text in quotes, and a rule's "
        "name with no angle brackets");
  }
}

Productions Parser::Finish(std::string_view root) {
  for (const auto& [name, named] : names_) {
    if (result_.labels.contains(named.symbol.index)) continue;
    scanner_.RefuseAt(named.first_place, fmt::format("the rule `{:.64}` is not defined", name));
  }
  if (!names_.contains(root)) {
    throw Error(fmt::format("it has no rule `{}`, where an answer begins", root));
  }
  result_.start = names_.at(root).symbol;
  return std::move(result_);
}

}  // namespace outrider::ebnf
