#include "server/text/grammar/pattern_parser.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "server/text/tokenizer/utf8.h"

namespace outrider::schema {
namespace {

// Four classes, and their opposites.
constexpr std::string_view kClassLetters = "dwspDWSP";

bool BeginsNamedClass(std::string_view text) {
  return text.size() >= 2 && text[0] == '\\' && kClassLetters.find(text[1]) < kClassLetters.size();
}

// A class as the narrowest dialect reads it, and as the widest does.
struct Readings {
  Readings() = default;
  explicit Readings(const CharacterSet& both) : narrow(both), wide(both) {}
  Readings(CharacterSet least, CharacterSet most)
      : narrow(std::move(least)), wide(std::move(most)) {}

  Readings operator~() const { return {~narrow, ~wide}; }
  Readings operator|(const Readings& other) const {
    return {narrow | other.narrow, wide | other.wide};
  }

  CharacterSet narrow;
  CharacterSet wide;
};

class PatternParser {
 public:
  PatternParser(std::string_view pattern, Dialects dialects)
      : rest_(pattern), dialects_(dialects) {}

  Expression Whole() {
    Expression whole = Choice(0);
    if (!rest_.empty()) throw Unenforceable("a parenthesis closes that was not opened");
    return whole;
  }

 private:
  using enum Expression::Kind;

  struct Flags {
    bool either_case = false;
    bool dot_is_all = false;
  };

  bool Take(std::string_view text) {
    const bool found = rest_.starts_with(text);
    if (found) rest_.remove_prefix(text.size());
    return found;
  }

  char32_t Next() {
    if (rest_.empty()) throw Unenforceable("it ends inside a class, a group or an escape");
    const auto [code, size] = utf8::First(rest_);
    rest_.remove_prefix(size);
    return code;
  }

  std::string_view Until(char closing) {
    const size_t size = rest_.find(closing);
    if (size == std::string_view::npos)
      throw Unenforceable(fmt::format("a {} is missing", closing));
    return std::exchange(rest_, rest_.substr(size + 1)).substr(0, size);
  }

  Expression Choice(int depth) {
    if (depth > kMaxSchemaDepth) {
      throw Unenforceable(fmt::format("its groups may nest {} deep", kMaxSchemaDepth));
    }
    Expression choice = {.kind = kChoice};
    do {
      Expression& sequence = choice.parts.emplace_back();
      while (!rest_.empty() && rest_.front() != '|' && rest_.front() != ')') {
        sequence.parts.push_back(Repeated(Atom(depth)));
      }
      if (sequence.parts.size() == 1) sequence = Expression(std::move(sequence.parts.front()));
    } while (Take("|"));
    return choice.parts.size() == 1 ? std::move(choice.parts.front()) : std::move(choice);
  }

  std::optional<int> Number() {
    std::optional<int> number;
    while (!rest_.empty() && rest_.front() >= '0' && rest_.front() <= '9') {
      number = std::min(10 * number.value_or(0) + static_cast<int>(Next() - '0'), 1 << 24);
    }
    return number;
  }

  // A repeat with no part yet. A brace that begins no count stands for itself.
  std::optional<Expression> Quantifier() {
    if (Take("*")) return Expression{.kind = kRepeat};
    if (Take("+")) return Expression{.kind = kRepeat, .least = 1};
    if (Take("?")) return Expression{.kind = kRepeat, .most = 1};
    const std::string_view before = rest_;
    if (!Take("{")) return std::nullopt;
    const std::optional<int> least = Number();
    const std::optional<int> most = Take(",") ? Number() : least;
    if (!Take("}") || (!least && !most)) {
      rest_ = before;
      return std::nullopt;
    }
    if (most && least > most) throw Unenforceable("the counts of a repeat are out of order");
    return Expression{.kind = kRepeat, .least = least.value_or(0), .most = most};
  }

  Expression Repeated(Expression atom) {
    std::optional<Expression> repeat = Quantifier();
    if (!repeat) return atom;
    // A lazy one matches the same texts.
    Take("?");
    repeat->parts.push_back(std::move(atom));
    return std::move(*repeat);
  }

  Expression Atom(int depth) {
    if (Quantifier()) throw Unenforceable("a repeat must follow a character, a class or a group");
    if (Take("(")) return Group(depth);
    if (Take("^") || Take("\\A")) return {.kind = kBegin};
    if (Take("$") || Take("\\Z") || Take("\\z")) return {.kind = kEnd};
    if (Take("\\b")) return {.kind = kWordBoundary};
    Readings readings;
    if (Take(".")) {
      if (!flags_.dot_is_all) readings = {CharacterSet::Of(U"\n\r\u2028\u2029"), {'\n', '\n'}};
      readings = ~readings;
    } else if (Take("[")) {
      readings = Class();
    } else if (const std::optional<Readings> named = NamedClass()) {
      readings = *named;
    } else {
      const char32_t character = Character();
      readings = Cased({character, character});
    }
    const auto& [narrow, wide] = readings;
    return {kCharacter, dialects_ == Dialects::kAll ? narrow & wide : narrow | wide};
  }

  Expression Group(int depth) {
    const Flags outer = flags_;
    if (Take("?=") || Take("?!") || Take("?<=") || Take("?<!")) {
      throw Unenforceable(
          "lookahead and lookbehind are not supported: spell out what may match. In a schema, "
          R"(^(?!A)B is {"pattern": "^B", "not": {"pattern": "^A"}}, and ^(?=A)B is an allOf of )"
          "both patterns");
    }
    if (Take("?<") || Take("?P<")) {
      Until('>');
    } else if (Take("?")) {
      while (!Take(":")) {
        // Flags alone hold for the rest of the group around them.
        if (Take(")")) return {};
        const char32_t flag = Next();
        if (flag != 'i' && flag != 's') {
          throw Unenforceable("after (? there may be a name, a colon, or the flags i and s");
        }
        (flag == 'i' ? flags_.either_case : flags_.dot_is_all) = true;
      }
    }
    Expression inner = Choice(depth + 1);
    if (!Take(")")) throw Unenforceable("a parenthesis is not closed");
    flags_ = outer;
    return inner;
  }

  Readings Cased(const CharacterSet& characters) const {
    if (!flags_.either_case) return Readings(characters);
    return {characters.InEitherCase(false), characters.InEitherCase(true)};
  }

  Readings Class() {
    const bool negated = Take("^");
    std::vector<CharacterSet::Range> ranges;
    Readings named;
    // JavaScript's [^] is any character, and Python's [^]] any but the bracket.
    if (rest_.find(']', 1) < rest_.find('[') && Take("]")) ranges.push_back({']', ']'});
    while (!Take("]")) {
      if (rest_.starts_with("[:") && rest_.find(":]") + 1 == rest_.find(']')) {
        throw Unenforceable("classes such as [:alpha:] are not supported: write A-Za-z");
      }
      if (const std::optional<Readings> more = NamedClass()) {
        named = named | *more;
        continue;
      }
      const char32_t first = Character();
      const bool spans =
          rest_.starts_with('-') && !rest_.starts_with("-]") && !BeginsNamedClass(rest_.substr(1));
      const char32_t last = spans && Take("-") ? Character() : first;
      if (first > last) throw Unenforceable("the ends of a range are out of order");
      ranges.push_back({first, last});
    }
    const Readings all = named | Cased(CharacterSet(std::move(ranges)));
    return negated ? ~all : all;
  }

  std::optional<Readings> NamedClass() {
    if (!BeginsNamedClass(rest_)) return std::nullopt;
    const size_t index = kClassLetters.find(rest_[1]);
    rest_.remove_prefix(2);
    const Readings readings = Named(kClassLetters[index % 4]);
    return index < 4 ? readings : ~readings;
  }

  Readings Named(char letter) {
    if (letter == 'd') return {{'0', '9'}, CharacterSet::Category("Nd").value()};
    if (letter == 'w') return {WordCharacters(), WordCharacters() | ~CharacterSet(0, 0x7F)};
    if (letter == 's') {
      const CharacterSet ascii = CharacterSet::Of(U" \t\n\v\f\r");
      return {ascii, ascii | CharacterSet::Of(U"\x1c\x1d\x1e\x1f\x85\ufeff") |
                         CharacterSet::Category("Z").value()};
    }
    std::string name;
    if (Take("{")) {
      name = Until('}');
    } else {
      utf8::Append(Next(), name);
    }
    if (const auto category = CharacterSet::Category(name)) return Cased(*category);
    throw Unenforceable(R"(\p takes a general category, such as L or Nd: write others as ranges)");
  }

  char32_t Hexadecimal(size_t size) {
    const bool braced = Take("{");
    const std::string_view digits = braced ? Until('}') : rest_.substr(0, size);
    uint32_t code = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), code, 16);
    if (error != std::errc() || end != digits.end() || (!braced && digits.size() < size) ||
        code > 0x10FFFF) {
      throw Unenforceable("an escape lacks the hexadecimal digits of a character");
    }
    if (!braced) rest_.remove_prefix(size);
    return code;
  }

  char32_t Character() {
    if (!Take("\\")) return Next();
    if (Take("x")) return Hexadecimal(2);
    if (Take("U")) return Hexadecimal(8);
    if (Take("u")) {
      const char32_t high = Hexadecimal(4);
      const std::string_view before = rest_;
      if (high >> 10 == 0x36 && Take("\\u")) {
        const char32_t low = Hexadecimal(4);
        if (low >> 10 == 0x37) return 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF);
      }
      rest_ = before;
      return high;
    }
    const char32_t letter = Next();
    if (const size_t index = std::u32string_view(U"abtnvfr").find(letter); index < 7) {
      return '\a' + index;
    }
    if (letter == '0' && !Number()) return 0;
    if (letter == '_' || !WordCharacters().Contains(letter)) return letter;
    throw Unenforceable(
        fmt::format("the escape \\{} is not supported here: spell out what may match",
                    static_cast<char>(letter)));
  }

  std::string_view rest_;
  Dialects dialects_;
  Flags flags_;
};

}  // namespace

bool Expression::Holds(Kind sought) const {
  return kind == sought ||
         std::ranges::any_of(parts, [&](const Expression& part) { return part.Holds(sought); });
}

Expression ParsePattern(std::string_view pattern, Dialects dialects) {
  return PatternParser(pattern, dialects).Whole();
}

const CharacterSet& WordCharacters() {
  static const CharacterSet word({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}});
  return word;
}

}  // namespace outrider::schema
