#include "server/text/grammar/ebnf/rewriter.h"

#include <fmt/format.h>

#include <set>

#include "server/text/grammar/checkpoint.h"
#include "server/text/grammar/ebnf/left_recursion.h"
#include "server/text/grammar/ebnf/normal_form.h"
#include "server/text/grammar/ebnf/parser.h"

namespace outrider::ebnf {
namespace {

// It keeps XGrammar's memory within what the largest schemas take.
constexpr int kMaxSymbols = 1 << 18;

// Writes the rules that the start leads to, in the forms that make the quickest masks.
class Writer {
 public:
  explicit Writer(Productions& grammar) : grammar_(grammar) {}

  std::string Whole() {
    const bool only_empty = grammar_.rules[grammar_.start.index].empty();
    std::string text = "root ::= " + (only_empty ? R"("")" : Spell(grammar_.start));
    while (!unwritten_.empty()) {
      const auto [rule, is_loop] = unwritten_.back();
      unwritten_.pop_back();
      const std::string name = NameOf(rule, is_loop);
      // A loop has the rule's alternatives itself, so one of a single class needs no call.
      std::vector<std::string> ways(is_loop ? 1 : 0, R"("")");
      for (const Sequence& sequence : grammar_.rules[rule]) {
        std::string& way = ways.emplace_back();
        for (const Symbol& symbol : sequence) way += Spell(symbol) + " ";
        if (is_loop) way += name;
      }
      text += fmt::format("\n{} ::= {}", name, fmt::join(ways, " | "));
    }
    return grammar_.automata.Complete(text);
  }

 private:
  std::string NameOf(int rule, bool is_loop) {
    if (named_.emplace(rule, is_loop).second) unwritten_.emplace_back(rule, is_loop);
    return fmt::format("{}{}", is_loop ? "loop" : "rule", rule);
  }

  std::string Once(const Symbol& symbol) {
    return symbol.is_terminal ? grammar_.terminals[symbol.index].spelling
                              : NameOf(symbol.index, /*is_loop=*/false);
  }

  std::string Spell(const Symbol& symbol) {
    Checkpoint(16);
    if (++symbols_ > kMaxSymbols) {
      throw Error(fmt::format("written out, it may have {} strings, classes and uses of rules",
                              kMaxSymbols));
    }
    const auto [is_terminal, index, least, most] = symbol;
    if (most == 1) return Once(symbol) + (least == 0 ? "?" : "");
    const bool counts_characters = is_terminal && grammar_.terminals[index].is_class;
    if (least == most || (most != kUnlimited && !counts_characters)) {
      return fmt::format("{}{{{},{}}}", Once(symbol), least, most);
    }
    std::string more =
        is_terminal ? grammar_.automata.Loop({Once(symbol)}) : NameOf(index, /*is_loop=*/true);
    if (most != kUnlimited) more = grammar_.automata.Counted(more, most - least);
    return least == 0 ? more : Spell(symbol.Times(least, least)) + " " + more;
  }

  Productions& grammar_;
  // Rules, each with whether it is the loop of any number of them.
  std::set<std::pair<int, bool>> named_;
  std::vector<std::pair<int, bool>> unwritten_;
  int symbols_ = 0;
};

}  // namespace

std::string Rewrite(std::string_view text) {
  Scanner scanner(text);
  Productions grammar =
      scanner.GetNotation() == Notation::kGbnf ? ParseGbnf(scanner) : ParseLark(scanner);
  RequireSomeText(grammar);
  RemoveEmptyTexts(grammar);
  RemoveLeftRecursion(grammar);
  RemoveDeadEnds(grammar);
  return Writer(grammar).Whole();
}

}  // namespace outrider::ebnf
