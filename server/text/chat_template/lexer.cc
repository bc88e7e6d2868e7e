#include "server/text/chat_template/lexer.h"

#include <algorithm>
#include <charconv>

#include "server/text/chat_template/text.h"

namespace outrider::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kDigits = "0123456789_";
constexpr std::string_view kNameCharacters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

bool StartsWithOneOf(std::string_view text, std::string_view characters) {
  return !text.empty() && characters.find(text[0]) != kNowhere;
}

size_t SkipAll(std::string_view text, std::string_view characters, size_t from = 0) {
  return std::min(text.find_first_not_of(characters, from), text.size());
}

// The end of `lead` and the digits after it, if they are at `from`; else `from`.
size_t SkipNumberPart(std::string_view text, size_t from, std::string_view lead) {
  if (!text.substr(from).starts_with(lead)) return from;
  const size_t end = SkipAll(text, kDigits, from + lead.size());
  return end > from + lead.size() && text[from + lead.size()] != '_' ? end : from;
}

// If `tag` starts with the likes of "{%- word ", the size of that; else zero.
size_t MatchBareTag(std::string_view tag, std::string_view word) {
  if (!tag.starts_with("{%")) return 0;
  std::string_view rest = Strip(tag.substr(2 + StartsWithOneOf(tag.substr(2), "+-")), Ends::kLeft);
  if (!rest.starts_with(word)) return 0;
  rest = Strip(rest.substr(word.size()), Ends::kLeft);
  return rest.substr(StartsWithOneOf(rest, "+-")).starts_with("%}") ? tag.size() - rest.size() : 0;
}

class Lexer {
 public:
  Lexer(std::string_view source, std::string_view name) : name_(name), rest_(source) {}

  std::vector<Token> Run() && {
    while (!rest_.empty()) {
      size_t tag = rest_.find('{');
      while (tag != kNowhere && !StartsWithOneOf(rest_.substr(tag + 1), "{%#")) {
        tag = rest_.find('{', tag + 1);
      }
      ReadText(std::min(tag, rest_.size()));
      if (rest_.starts_with("{#")) {
        SkipComment();
      } else if (const size_t size = MatchBareTag(rest_, "raw")) {
        ReadRaw(size);
      } else if (!rest_.empty()) {
        ReadTag();
      }
    }
    Add(Token::Kind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  [[noreturn]] void Reject(std::string_view cause) const { FailSyntax(name_, line_, cause); }

  void Add(Token::Kind kind, std::string_view text, Value literal = {}) {
    tokens_.push_back({kind, std::string(text), line_, std::move(literal)});
  }

  std::string_view Take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    line_ += std::ranges::count(taken, '\n');
    if (!taken.empty()) at_line_start_ = taken.ends_with('\n');
    return taken;
  }

  void SkipSpace() { Take(rest_.size() - Strip(rest_, Ends::kLeft).size()); }

  // Reads the text before a tag, less the white space that the tag removes.
  void ReadText(size_t size) {
    std::string_view text = rest_.substr(0, size);
    const std::string_view tag = rest_.substr(size, 3);
    if (tag.ends_with('-')) {
      text = Strip(text, Ends::kRight);
    } else if (!tag.empty() && !tag.starts_with("{{") && !tag.ends_with('+')) {
      const size_t last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || at_line_start_) && Strip(text.substr(last_line)).empty()) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) Add(Token::Kind::kText, text);
    Take(size);
  }

  std::string_view TakeOpener() {
    const std::string_view opener = Take(2);
    if (StartsWithOneOf(rest_, "+-")) Take(1);
    return opener;
  }

  // If `closer` is next, takes it with its sign and the white space that it removes.
  bool TakeCloser(std::string_view closer, bool trims_newline) {
    const bool has_sign = StartsWithOneOf(rest_, closer == "}}" ? "-" : "+-");
    if (!rest_.substr(has_sign).starts_with(closer)) return false;
    if (Take(has_sign + closer.size()).starts_with('-')) SkipSpace();
    if (trims_newline && !has_sign && rest_.starts_with('\n')) Take(1);
    return true;
  }

  void SkipComment() {
    TakeOpener();
    const size_t end = rest_.find("#}");
    if (end == kNowhere) Reject("a comment is never closed");
    Take(end - (end > 0 && StartsWithOneOf(rest_.substr(end - 1), "+-")));
    TakeCloser("#}", /*trims_newline=*/true);
  }

  void ReadRaw(size_t tag_size) {
    Take(tag_size);
    TakeCloser("%}", /*trims_newline=*/false);
    for (size_t at = rest_.find("{%"); at != kNowhere; at = rest_.find("{%", at + 1)) {
      if (const size_t size = MatchBareTag(rest_.substr(at), "endraw")) {
        ReadText(at);
        Take(size);
        TakeCloser("%}", /*trims_newline=*/true);
        return;
      }
    }
    Reject("'raw' has no 'endraw'");
  }

  void ReadTag() {
    const int first_line = line_;
    const std::string_view opener = TakeOpener();
    const std::string_view closer = opener == "{%" ? "%}" : "}}";
    Add(Token::Kind::kSymbol, opener);
    for (int open_braces = 0;;) {
      SkipSpace();
      if (rest_.empty()) FailSyntax(name_, first_line, fmt::format("'{}' is never closed", opener));
      const int line = line_;
      if (open_braces <= 0 && TakeCloser(closer, /*trims_newline=*/opener == "{%")) {
        tokens_.push_back({Token::Kind::kSymbol, std::string(closer), line});
        return;
      }
      open_braces += rest_.starts_with('{') - rest_.starts_with('}');
      ReadToken();
    }
  }

  void ReadToken() {
    if (StartsWithOneOf(rest_, "'\"")) return ReadString();
    if (StartsWithOneOf(rest_, "0123456789")) return ReadNumber();
    if (const size_t size = SkipAll(rest_, kNameCharacters)) {
      return Add(Token::Kind::kName, Take(size));
    }
    for (const std::string_view symbol : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (rest_.starts_with(symbol)) return Add(Token::Kind::kSymbol, Take(2));
    }
    if (!StartsWithOneOf(rest_, "+-*/%~[](){}<>=.:|,")) {
      Reject(fmt::format("unexpected character '{}'", Encode(Decode(rest_.substr(0, 4))[0])));
    }
    Add(Token::Kind::kSymbol, Take(1));
  }

  void ReadNumber() {
    const size_t integer_size = SkipAll(rest_, kDigits);
    size_t size = integer_size;
    if (tokens_.back().text != ".") {  // In a.0.1 the numbers are two indexes.
      size = SkipNumberPart(rest_, size, ".");
      for (const char* lead : {"e", "e+", "e-", "E", "E+", "E-"}) {
        size = SkipNumberPart(rest_, size, lead);
      }
    }
    const std::string text = Replace(Take(size), "_", "", -1);
    Add(Token::Kind::kLiteral, text,
        size == integer_size ? ParseNumber<int64_t>(text) : ParseNumber<double>(text));
  }

  template <typename Number>
  Value ParseNumber(const std::string& text) const {
    Number number{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || end != text.data() + text.size()) {
      Reject(fmt::format("the number {} is malformed or too large", text));
    }
    return number;
  }

  void ReadString() {
    const int first_line = line_;
    const std::string_view quote = Take(1);
    std::string text;
    for (std::string_view next = Take(1); next != quote; next = Take(1)) {
      if (rest_.empty()) FailSyntax(name_, first_line, "a string is never closed");
      text += next == "\\" ? ReadEscape() : std::string(next);
    }
    Add(Token::Kind::kLiteral, fmt::format("\"{}\"", text), text);
  }

  std::string ReadEscape() {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (const size_t size = SkipAll(rest_.substr(0, 3), "01234567")) return ReadCodePoint(size, 8);
    const char letter = Take(1)[0];
    if (letter == '\n') return "";
    if (letter == 'x') return ReadCodePoint(2, 16);
    if (letter == 'u') return ReadCodePoint(4, 16);
    if (letter == 'U') return ReadCodePoint(8, 16);
    const size_t at = kLetters.find(letter);
    return at == kNowhere ? std::string{'\\', letter} : std::string{kMeanings[at]};
  }

  std::string ReadCodePoint(size_t size, int base) {
    const std::string_view digits = Take(size);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    const bool is_character = code < 0xD800 || (code > 0xDFFF && code <= 0x10FFFF);
    if (static_cast<size_t>(end - digits.data()) != size || !is_character) {
      Reject(fmt::format("the escape with the digits '{}' is not a character", digits));
    }
    return Encode(code);
  }

  std::string_view name_;
  std::string_view rest_;
  int line_ = 1;
  bool at_line_start_ = true;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> Tokenize(std::string_view source, std::string_view name) {
  std::string text = Replace(Replace(source, "\r\n", "\n", -1), "\r", "\n", -1);
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text, name).Run();
}

void FailSyntax(std::string_view name, int line, std::string_view cause) {
  throw Error(fmt::format("{}:{}: {}", name, line, cause));
}

}  // namespace outrider::jinja
