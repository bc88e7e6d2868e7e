#include "server/text/grammar/character_set.h"

#include <utf8proc.h>

#include <algorithm>
#include <map>

namespace outrider::schema {
namespace {

constexpr char32_t kLastCharacter = 0x10FFFF;
constexpr char32_t kBeforeSurrogates = 0xD7FF;
constexpr char32_t kAfterSurrogates = 0xE000;

struct UnicodeTables {
  struct CasePair {
    char32_t letter;
    char32_t other;
    bool mutual;
  };

  UnicodeTables() {
    for (char32_t code = 0; code <= kLastCharacter; ++code) {
      const auto letter = static_cast<utf8proc_int32_t>(code);
      std::vector<CharacterSet::Range>& ranges = categories[utf8proc_category_string(letter)];
      if (ranges.empty() || ranges.back().last + 1 != code) ranges.push_back({code, code});
      ranges.back().last = code;
      for (const utf8proc_int32_t other : {utf8proc_tolower(letter), utf8proc_toupper(letter)}) {
        if (other == letter) continue;
        const bool mutual = utf8proc_tolower(other) == letter || utf8proc_toupper(other) == letter;
        cases.push_back({code, static_cast<char32_t>(other), mutual});
      }
    }
  }

  std::map<std::string_view, std::vector<CharacterSet::Range>> categories;
  std::vector<CasePair> cases;
};

const UnicodeTables& Unicode() {
  static const UnicodeTables tables;
  return tables;
}

}  // namespace

void PrepareUnicode() { Unicode(); }

CharacterSet::CharacterSet(std::vector<Range> ranges) {
  std::ranges::sort(ranges, {}, &Range::first);
  for (const Range& part : {Range{0, kBeforeSurrogates}, Range{kAfterSurrogates, kLastCharacter}}) {
    for (Range range : ranges) {
      range = {std::max(range.first, part.first), std::min(range.last, part.last)};
      if (range.first > range.last) continue;
      if (ranges_.empty() || range.first > ranges_.back().last + 1) ranges_.push_back(range);
      ranges_.back().last = std::max(ranges_.back().last, range.last);
    }
  }
}

CharacterSet CharacterSet::Of(std::u32string_view characters) {
  std::vector<Range> ranges;
  for (const char32_t character : characters) ranges.push_back({character, character});
  return CharacterSet(std::move(ranges));
}

std::optional<CharacterSet> CharacterSet::Category(std::string_view name) {
  std::vector<Range> found;
  for (const auto& [category, ranges] : Unicode().categories) {
    if (category.starts_with(name)) found.insert(found.end(), ranges.begin(), ranges.end());
  }
  if (name.empty() || found.empty()) return std::nullopt;
  return CharacterSet(std::move(found));
}

bool CharacterSet::Contains(char32_t character) const {
  const auto range = std::ranges::lower_bound(ranges_, character, {}, &Range::last);
  return range != ranges_.end() && range->first <= character;
}

CharacterSet CharacterSet::InEitherCase(bool third_forms) const {
  // A third form is paired with only one of the two cases.
  const CharacterSet known = third_forms ? InEitherCase(false) : *this;
  std::vector<Range> ranges = known.ranges_;
  for (const auto& [letter, other, mutual] : Unicode().cases) {
    if (!mutual && !third_forms) continue;
    if (known.Contains(letter)) ranges.push_back({other, other});
    if (known.Contains(other)) ranges.push_back({letter, letter});
  }
  return CharacterSet(std::move(ranges));
}

CharacterSet CharacterSet::operator~() const {
  std::vector<Range> gaps;
  char32_t next = 0;
  for (const Range& range : ranges_) {
    if (range.first > next) gaps.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  gaps.push_back({next, kLastCharacter});
  return CharacterSet(std::move(gaps));
}

CharacterSet CharacterSet::operator|(const CharacterSet& other) const {
  std::vector<Range> ranges = ranges_;
  ranges.insert(ranges.end(), other.ranges_.begin(), other.ranges_.end());
  return CharacterSet(std::move(ranges));
}

}  // namespace outrider::schema
