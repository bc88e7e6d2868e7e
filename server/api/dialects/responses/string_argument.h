#pragma once

#include <string>
#include <string_view>

namespace outrider {

// Gives the text of the one string in a call's arguments, such as {"input": "text"}, as they come
// and however they are split. Arguments that begin in any other way are given as they are.
class StringArgument {
 public:
  std::string Push(std::string_view json);

 private:
  enum class Place { kBefore, kInside, kAfter, kOtherForm };

  void ReadBefore();
  std::string ReadInside();

  Place place_ = Place::kBefore;
  std::string held_;
  // Before the string: how much of held_ has been read, and how many of the marks were in it.
  size_t read_ = 0;
  size_t marks_ = 0;
};

}  // namespace outrider
