#pragma once

#include <boost/json/value.hpp>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace outrider {

// What the user gave for one setting. Reading it as the wrong type throws Error, naming `source`.
struct FlagValue {
  static constexpr int kMostInt = std::numeric_limits<int>::max();

  // Not empty.
  std::string Text() const;
  bool Bool() const;
  int Int(int least, int most = kMostInt) const;
  // From 1. As in vLLM, 2k is 2000, 2.5k is 2500 and 2K is 2048; likewise m, g and t.
  int Size() const;
  // The same, for amounts of memory.
  int64_t Bytes() const;
  uint64_t Unsigned() const;
  double Real() const;
  double NonNegative() const;

  boost::json::object Object() const;
  // Of a JSON object, but for the null ones, with underscores for the dashes in their keys.
  std::map<std::string, FlagValue> Members() const;
  // Of a JSON array. `expected` describes it in an error.
  std::vector<FlagValue> Items(std::string_view expected) const;

  template <typename T>
  T Choice(std::initializer_list<std::pair<std::string_view, T>> choices) const {
    std::vector<std::string_view> names;
    for (const auto& [name, value] : choices) {
      if (name == words.front()) return value;
      names.push_back(name);
    }
    RefuseChoice(names);
  }

  // The text, unless `check` throws Error for it.
  std::string Checked(const std::function<void(std::string_view)>& check) const;

  [[noreturn]] void RefuseChoice(const std::vector<std::string_view>& names) const;
  // Says what the value should have been.
  [[noreturn]] void Refuse(std::string_view expected) const;

  // Such as "--port".
  std::string source;
  // One, or more for a list. A switch has "true" or "false", and JSON is held as text.
  std::vector<std::string> words;
  // Whether it comes from a YAML file, which the command line overrides.
  bool from_file = false;
};

// Python's and YAML's words for true and false, in any case.
std::optional<bool> ParseBool(std::string_view word);

std::optional<boost::json::value> ParseJson(std::string_view text);

// "a, b or c".
std::string ListChoices(const std::vector<std::string_view>& names);

}  // namespace outrider
