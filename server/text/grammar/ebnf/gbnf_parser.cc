// GBNF, with what llama.cpp and XGrammar each take of it.
#include <fmt/core.h>

#include <algorithm>

#include "server/text/grammar/ebnf/parser.h"

namespace outrider::ebnf {
namespace {

constexpr std::string_view kMacros[] = {"ExcludeToken", "Regex", "Substring",
                                        "TagDispatch",  "Token", "TokenTagDispatch"};

class GbnfParser final : public Parser {
 public:
  explicit GbnfParser(Scanner& scanner) : Parser(scanner) {}

  Productions Whole() {
    while (!In().Rest().empty()) {
      In().SkipSpace();
      RefuseTokens();
      const size_t place = In().Place();
      const std::string_view name = In().Name();
      if (name.empty()) In().RefuseNext("a string, a class, a group or a rule's name");
      if (!SeesDefinition()) In().RefuseNext(kExpectedRule);
      In().SkipSpace();
      In().Take("::=");
      Define(name, place, Alternatives());
    }
    return Finish("root");
  }

 private:
  // Whether the name just read begins a rule.
  bool SeesDefinition() {
    const size_t place = In().Place();
    // A class may follow a name, but no definition a class.
    const bool has_attributes = In().Take("[");
    if (has_attributes) {
      while (!In().AtLineEnd() && !In().Take("]")) {
        In().Take("\\");
        In().Inside("a class");
      }
    }
    In().SkipSpace();
    const bool defines = In().Sees("::=");
    In().GoBack(place);
    if (defines && has_attributes) {
      In().Refuse("a rule's attributes, such as max_tokens or lazy, are not supported");
    }
    return defines;
  }

  std::optional<Sequence> Atom() override {
    RefuseTokens();
    if (In().Sees("(=")) In().Refuse("lookahead is not supported: spell out what may follow");
    if (In().Take("(")) return Group(")");
    if (In().SeesAnyOf(R"("')")) return Text(In().String());
    if (In().Take("[")) return Sequence{OneOf(Class())};
    if (In().Take(".")) return Sequence{OneOf(schema::CharacterSet::All())};
    const size_t place = In().Place();
    const std::string_view name = In().Name();
    if (name.empty() || SeesDefinition()) {
      In().GoBack(place);
      return std::nullopt;
    }
    if (In().Sees("(") && std::ranges::count(kMacros, name) > 0) {
      In().RefuseAt(place, fmt::format("the macro {} is not supported: write rules", name));
    }
    return Sequence{Use(name, place)};
  }

  schema::CharacterSet Class() {
    const bool negated = In().Take("^");
    std::vector<schema::CharacterSet::Range> ranges;
    while (!In().Take("]")) {
      const size_t place = In().Place();
      const char32_t first = In().ClassMember();
      const char32_t last = !In().Sees("-]") && In().Take("-") ? In().ClassMember() : first;
      if (first > last) In().RefuseAt(place, "the ends of a range are out of order");
      ranges.push_back({first, last});
    }
    const schema::CharacterSet listed(std::move(ranges));
    return negated ? ~listed : listed;
  }
};

}  // namespace

Productions ParseGbnf(Scanner& scanner) { return GbnfParser(scanner).Whole(); }

}  // namespace outrider::ebnf
