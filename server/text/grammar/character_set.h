#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace outrider::schema {

// A set of Unicode characters. It never holds a surrogate.
class CharacterSet {
 public:
  struct Range {
    bool operator==(const Range&) const = default;

    char32_t first;
    char32_t last;
  };

  CharacterSet() = default;
  // They may overlap, and come in any order.
  explicit CharacterSet(std::vector<Range> ranges);
  CharacterSet(char32_t first, char32_t last) : CharacterSet(std::vector<Range>{{first, last}}) {}
  static CharacterSet All() { return ~CharacterSet(); }
  static CharacterSet Of(std::u32string_view characters);
  // By the short name of a general category, such as L or Lu. Nothing for any other name.
  static std::optional<CharacterSet> Category(std::string_view name);

  // In order, with gaps between.
  const std::vector<Range>& Ranges() const { return ranges_; }
  bool Contains(char32_t character) const;
  // With its letters in their other case too. Some have a third form, as k has the Kelvin sign.
  CharacterSet InEitherCase(bool third_forms) const;

  bool operator==(const CharacterSet&) const = default;
  CharacterSet operator~() const;
  CharacterSet operator|(const CharacterSet& other) const;
  CharacterSet operator&(const CharacterSet& other) const { return ~(~*this | ~other); }

 private:
  std::vector<Range> ranges_;
};

// Makes the tables of categories and cases now, and not at their first use.
void PrepareUnicode();

}  // namespace outrider::schema
