#include "server/text/grammar/ebnf/scanner.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "outrider/error.h"
#include "server/text/grammar/checkpoint.h"
#include "server/text/grammar/network.h"
#include "server/text/grammar/pattern_parser.h"
#include "server/text/tokenizer/utf8.h"

namespace outrider::ebnf {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kHexadecimalDigits = "0123456789abcdefABCDEF";
constexpr int kMaxCount = 1'000'000'000;

bool BeginsWord(std::string_view text) {
  return !text.empty() && schema::WordCharacters().Contains(static_cast<uint8_t>(text.front()));
}

}  // namespace

Scanner::Scanner(std::string_view text) : text_(text) {
  if (Sees("\xEF\xBB\xBF")) text_.remove_prefix(3);
  for (size_t i = 0; i < text_.size(); ++i) {
    if (text_[i] == '\n' || (text_[i] == '\r' && !text_.substr(i).starts_with("\r\n"))) {
      line_starts_.push_back(i + 1);
    }
  }
  // The first rule tells, so a later string may hold either sign.
  SkipSpace();
  const size_t colon = Rest().find(':');
  if (!Sees("%") && colon != std::string_view::npos && Rest().substr(colon).starts_with("::=")) {
    notation_ = Notation::kGbnf;
  }
}

bool Scanner::SeesAnyOf(std::string_view characters) const {
  return !Rest().empty() && characters.find(Rest().front()) != std::string_view::npos;
}

int Scanner::LineOf(size_t place) const {
  return static_cast<int>(std::ranges::upper_bound(line_starts_, place) - line_starts_.begin());
}

bool Scanner::Take(std::string_view text) {
  Checkpoint(1);
  const bool found = Sees(text);
  if (found) place_ += text.size();
  return found;
}

void Scanner::SkipBlanks() {
  const size_t start = place_;
  while (SeesAnyOf(" \t\f")) ++place_;
  if (Sees("#") || Sees("//")) place_ = std::min(text_.find_first_of("\r\n", place_), text_.size());
  Checkpoint(1 + place_ - start);
}

void Scanner::SkipSpace() {
  for (SkipBlanks(); SeesAnyOf("\r\n"); SkipBlanks()) ++place_;
}

std::string_view Scanner::Name() {
  const size_t start = place_;
  const auto sees_inner_dot = [&] {
    return notation_ == Notation::kGbnf && place_ > start && Sees(".") &&
           BeginsWord(Rest().substr(1));
  };
  for (; BeginsWord(Rest()) || (Sees("-") && !Sees("->")) || sees_inner_dot(); ++place_) {
    Checkpoint(1);
  }
  return text_.substr(start, place_ - start);
}

std::optional<int> Scanner::Count() {
  if (!SeesAnyOf(kDigits)) return std::nullopt;
  int count = 0;
  const auto [end, error] = std::from_chars(Rest().begin(), Rest().end(), count);
  if (error != std::errc() || count > kMaxCount) {
    Refuse(fmt::format("a count may be at most {}", kMaxCount));
  }
  place_ = end - text_.begin();
  return count;
}

std::u32string Scanner::String() {
  const size_t start = place_++;
  const std::string_view punctuation = notation_ == Notation::kGbnf ? R"(\"'/?[]-)" : R"(\"'/)";
  std::u32string text;
  while (!Take(text_.substr(start, 1))) {
    const char32_t code = Sees("\\") ? Escape(punctuation) : Inside("a string");
    if (code >> 10 == 0x37 && !text.empty() && text.back() >> 10 == 0x36) {
      text.back() = 0x10000 + ((text.back() & 0x3FF) << 10) + (code & 0x3FF);
    } else {
      text += code;
    }
  }
  if (std::ranges::any_of(text, [](char32_t code) { return code >> 11 == 0x1B; })) {
    RefuseAt(start, "a string has half of a surrogate pair");
  }
  return text;
}

char32_t Scanner::ClassMember() {
  return Sees("\\") ? Escape(R"(\"'/?[]-^$.*+(){}|)") : Inside("a class");
}

char32_t Scanner::Inside(std::string_view what) {
  if (AtLineEnd()) {
    Refuse(fmt::format(R"({} is not closed on its line. For a line break in it, write \n)", what));
  }
  const auto [code, size] = utf8::First(Rest());
  place_ += size;
  return code;
}

// From its backslash. Those of `punctuation` stand for themselves.
char32_t Scanner::Escape(std::string_view punctuation) {
  const size_t start = place_++;
  if (SeesAnyOf(punctuation)) return static_cast<uint8_t>(text_[place_++]);
  if (Take("u")) return Hexadecimal(4);
  if (Take("U")) return Hexadecimal(8);
  if (Take("x")) {
    if (notation_ == Notation::kLark) return Hexadecimal(2);
    const size_t size = std::min(Rest().find_first_not_of(kHexadecimalDigits), Rest().size());
    if (size > 2) {
      RefuseAt(start,
               R"(llama.cpp reads two digits after \x, and XGrammar all: write \u and four)");
    }
    return Hexadecimal(size);
  }
  const char32_t letter = Inside("an escape");
  if (const size_t index = std::u32string_view(U"abtnvfr").find(letter); index < 7) {
    return '\a' + index;
  }
  if (letter == 'e') return 0x1B;
  if (letter == '0' && !SeesAnyOf(kDigits)) return 0;
  RefuseAt(start, fmt::format("the escape {} is not supported here: spell out what may match",
                              text_.substr(start, place_ - start)));
}

char32_t Scanner::Hexadecimal(size_t size) {
  const std::string_view digits = Rest().substr(0, size);
  uint32_t code = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), code, 16);
  if (error != std::errc() || end != digits.end() || digits.size() < size || code > 0x10FFFF) {
    Refuse("an escape lacks the hexadecimal digits of a character");
  }
  place_ += size;
  return code;
}

void Scanner::RefuseAt(size_t place, std::string_view problem) const {
  const int line = LineOf(place);
  const size_t start = line_starts_[line - 1];
  const auto before =
      std::ranges::count_if(text_.substr(start, place - start), grammar::BeginsCharacter);
  throw Error(fmt::format("line {}, column {}: {}", line, before + 1, problem));
}

void Scanner::RefuseNext(std::string_view expected) const {
  if (AtLineEnd()) Refuse(fmt::format("expected {}, but the line ends", expected));
  const auto code = static_cast<uint32_t>(utf8::First(Rest()).code);
  // Others may not show, or may look like what is expected.
  const bool is_plain = code >= ' ' && code <= '~';
  Refuse(fmt::format("expected {}, but found {}", expected,
                     is_plain ? fmt::format("`{}`", Rest()[0]) : fmt::format("U+{:04X}", code)));
}

}  // namespace outrider::ebnf
