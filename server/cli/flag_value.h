#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace outrider {

// What the user gave for one setting. Reading it as the wrong type throws Error, naming `source`.
struct FlagValue {
  // Not empty.
  std::string Text() const;
  int Int(int least) const;
  uint64_t Unsigned() const;
  double Real() const;

  template <typename T>
  T Choice(std::initializer_list<std::pair<std::string_view, T>> choices) const {
    std::vector<std::string_view> names;
    for (const auto& [name, value] : choices) {
      if (name == words.front()) return value;
      names.push_back(name);
    }
    RefuseChoice(names);
  }

  [[noreturn]] void RefuseChoice(const std::vector<std::string_view>& names) const;
  // Says what the value should have been.
  [[noreturn]] void Refuse(std::string_view expected) const;

  // Such as "--port".
  std::string source;
  // One, except for a switch or a list.
  std::vector<std::string> words;
};

}  // namespace outrider
