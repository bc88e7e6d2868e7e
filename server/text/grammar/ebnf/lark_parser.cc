// Lark's notation, with the meaning that vLLM gives it. No lexer takes the longest match first, and
// what is ignored may follow each terminal of a rule.
#include <fmt/core.h>

#include <algorithm>

#include "server/text/grammar/checkpoint.h"
#include "server/text/grammar/ebnf/parser.h"
#include "server/text/grammar/patterns.h"

namespace outrider::ebnf {
namespace {

// Lark's module `common`.
constexpr std::pair<std::string_view, std::string_view> kCommonTerminals[] = {
    {"DIGIT", R"(\d)"},
    {"HEXDIGIT", R"([\dA-Fa-f])"},
    {"INT", R"(\d+)"},
    {"SIGNED_INT", R"([-+]?\d+)"},
    {"DECIMAL", R"(\d+\.\d*|\.\d+)"},
    {"_EXP", R"([Ee][-+]?\d+)"},
    {"FLOAT", R"((\d+\.\d*|\.\d+)([Ee][-+]?\d+)?|\d+[Ee][-+]?\d+)"},
    {"SIGNED_FLOAT", R"([-+]?((\d+\.\d*|\.\d+)([Ee][-+]?\d+)?|\d+[Ee][-+]?\d+))"},
    {"NUMBER", R"((\d+\.?\d*|\.\d+)([Ee][-+]?\d+)?)"},
    {"SIGNED_NUMBER", R"([-+]?(\d+\.?\d*|\.\d+)([Ee][-+]?\d+)?)"},
    {"ESCAPED_STRING", R"("([^\n"\\]|\\[^\n])*")"},
    {"LCASE_LETTER", "[a-z]"},
    {"UCASE_LETTER", "[A-Z]"},
    {"LETTER", "[a-zA-Z]"},
    {"WORD", "[a-zA-Z]+"},
    {"CNAME", R"([a-zA-Z_]\w*)"},
    {"WS_INLINE", R"([\t ]+)"},
    {"WS", R"([\t\n\f\r ]+)"},
    {"CR", R"(\r)"},
    {"LF", R"(\n)"},
    {"NEWLINE", R"((\n|\r\n)+)"},
    {"SH_COMMENT", R"(#[^\n]*)"},
    {"CPP_COMMENT", R"(//[^\n]*)"},
    {"C_COMMENT", R"(/\*([^*]|\*+[^*/])*\*+/)"},
    {"SQL_COMMENT", R"(--[^\n]*)"},
};

bool NamesTerminal(std::string_view name) {
  const size_t first = name.find_first_not_of('_');
  return first != std::string_view::npos && name[first] >= 'A' && name[first] <= 'Z';
}

class LarkParser final : public Parser {
 public:
  explicit LarkParser(Scanner& scanner) : Parser(scanner), ignored_(Result().Add({})) {}

  Productions Whole() {
    if (In().Rest().empty()) throw Error("it has no rule");
    for (; !In().Rest().empty(); In().SkipSpace()) {
      if (In().Take("%import")) {
        Import();
      } else if (In().Take("%ignore")) {
        in_terminal_ = true;
        const Symbol more = Result().Add(Alternatives());
        Result().rules[ignored_.index].push_back({more});
      } else {
        Definition();
      }
      In().SkipBlanks();
      if (!In().AtLineEnd()) In().RefuseNext("a string, a /pattern/, a group or a rule's name");
    }
    return Finish("start");
  }

 private:
  std::string_view RequireName(std::string_view expected) {
    In().SkipBlanks();
    const std::string_view name = In().Name();
    if (name.empty()) In().RefuseNext(expected);
    In().SkipBlanks();
    return name;
  }

  void RefuseDirectives() {
    const size_t place = In().Place();
    if (!In().Take("%")) return;
    In().RefuseAt(place, fmt::format("%{:.64} is not supported: only %import and %ignore are, each "
                                     "at the start of a line",
                                     In().Name()));
  }

  void Definition() {
    RefuseDirectives();
    const size_t place = In().Place();
    // These only shape Lark's tree.
    In().Take("!");
    In().Take("?");
    const std::string_view name = RequireName(kExpectedRule);
    if (In().Sees("::=")) In().Refuse("this is GBNF's ::=, but the grammar began as Lark's");
    if (In().SeesAnyOf("[.{") || In().Sees("::")) {
      In().Refuse("a rule's attributes, priority and parameters are not supported");
    }
    if (!In().Take(":")) In().RefuseNext(kExpectedRule);
    in_terminal_ = NamesTerminal(name);
    Define(name, place, Alternatives());
  }

  void Import() {
    const size_t place = In().Place();
    if (RequireName("a module") != "common") In().RefuseAt(place, "only `common` can be imported");
    const bool several = In().Take("(");
    if (!several && !In().Take(".")) In().RefuseNext("`.` or `(`");
    do {
      const std::string_view name = RequireName("a terminal's name");
      const auto* known = std::ranges::find_if(
          kCommonTerminals, [&](const auto& terminal) { return terminal.first == name; });
      if (known == std::end(kCommonTerminals)) {
        In().RefuseAt(place, fmt::format("`common` has no terminal `{:.64}`", name));
      }
      Define(In().Take("->") ? RequireName("an alias") : name, place,
             {Matching(std::string(known->second), place)});
    } while (several && In().Take(","));
    if (several && !In().Take(")")) In().RefuseNext("`)`");
  }

  std::optional<Sequence> Atom() override {
    RefuseTokens();
    RefuseDirectives();
    if (In().SeesAnyOf("&~@")) {
      In().Refuse("intersections, complements and other grammars (&, ~ and @) are not supported");
    }
    if (In().Take("(")) return Group(")");
    if (In().Take("[")) return Repeated(Group("]"), 0, 1);
    if (In().SeesAnyOf(R"("')")) return WithIgnored(StringOrRange());
    if (In().Sees("/")) return WithIgnored(Pattern());
    if (In().Take("->")) {
      RequireName("an alias");
      return Sequence();
    }
    const size_t place = In().Place();
    const std::string_view name = In().Name();
    if (name.empty()) return std::nullopt;
    const Sequence use = {Use(name, place)};
    return NamesTerminal(name) ? WithIgnored(use) : use;
  }

  Sequence WithIgnored(Sequence terminal) const {
    if (!in_terminal_ && !terminal.empty()) terminal.push_back(ignored_.Times(0, kUnlimited));
    return terminal;
  }

  Sequence StringOrRange() {
    const size_t place = In().Place();
    const std::u32string text = In().String();
    if (In().Take("i")) return InEitherCase(text);
    In().SkipBlanks();
    if (!In().Take("..")) return Text(text);
    In().SkipBlanks();
    if (!In().SeesAnyOf(R"("')")) In().RefuseNext("a string");
    const std::u32string last = In().String();
    if (text.size() != 1 || last.size() != 1 || text > last) {
      In().RefuseAt(place, "the ends of a range must be single characters, in order");
    }
    return {OneOf({text.front(), last.front()})};
  }

  Sequence InEitherCase(std::u32string_view text) {
    Sequence letters;
    for (const char32_t code : text) {
      const auto [entry, is_new] = cased_.try_emplace(code);
      // Finding a letter's other case takes a search of all pairs.
      Checkpoint(is_new ? 1024 : 1);
      if (is_new) entry->second = OneOf(schema::CharacterSet(code, code).InEitherCase(false));
      letters.push_back(entry->second);
    }
    return letters;
  }

  Sequence Pattern() {
    const size_t place = In().Place();
    In().Take("/");
    const std::string_view text = In().Rest();
    while (!In().Take("/")) {
      In().Take("\\");
      In().Inside("a /pattern/");
    }
    std::string pattern(text.substr(0, In().Place() - place - 2));
    std::string flags;
    for (const char flag : In().Name()) {
      if (flag != 'i' && flag != 's' && flag != 'u') {
        In().RefuseAt(place, "the flags of a /pattern/ may be i, s and u");
      }
      if (flag != 'u') flags += flag;
    }
    return Matching(flags.empty() ? pattern : fmt::format("(?{}){}", flags, pattern), place);
  }

  Sequence Matching(const std::string& pattern, size_t place) {
    const auto [entry, is_new] = patterns_.try_emplace(pattern);
    try {
      if (is_new) entry->second = Compile(pattern);
    } catch (const schema::Unenforceable& error) {
      In().RefuseAt(place, error.what());
    }
    return {entry->second};
  }

  Symbol Compile(std::string_view pattern) {
    using schema::Dialects;
    schema::Effort& effort = Result().automata.GetEffort();
    schema::Automaton texts =
        PatternAutomaton(pattern, schema::Match::kWhole, Dialects::kAll, effort);
    if (pattern.find(R"(\b)") != std::string_view::npos &&
        ParsePattern(pattern, Dialects::kAll).Holds(schema::Expression::Kind::kWordBoundary)) {
      throw schema::Unenforceable(R"(\b is not supported in a grammar: spell out what may follow)");
    }
    const bool optional = !texts.IsEmpty() && texts.states.front().accepts;
    if (optional)
      texts = Intersection(texts, OfLengths(schema::CharacterSet::All(), 1, {}), effort);
    const Symbol symbol = texts.IsEmpty() ? Result().Add({})
                                          : AddTerminal({Result().automata.Text(std::move(texts))});
    return symbol.Times(optional ? 0 : 1, 1);
  }

  const Symbol ignored_;
  bool in_terminal_ = false;
  std::map<char32_t, Symbol> cased_;
  std::map<std::string, Symbol> patterns_;
};

}  // namespace

Productions ParseLark(Scanner& scanner) { return LarkParser(scanner).Whole(); }

}  // namespace outrider::ebnf
