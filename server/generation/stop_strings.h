#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace outrider {

// Ends a text just before its first stop string: the one that is complete first, and the longest of
// those. The result does not depend on how the text is split into pieces.
class StopStrings {
 public:
  // No stop string may be empty.
  explicit StopStrings(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  // Returns the text that is now sure to be no part of a match. After a match, that is nothing.
  std::string Push(std::string_view piece);

  // Returns what was held back, for a text that has ended.
  std::string Finish();

  bool Matched() const { return matched_; }

 private:
  size_t FindMatch() const;
  size_t FindPossibleStart() const;

  std::vector<std::string> stops_;
  std::string held_;
  bool matched_ = false;
};

}  // namespace outrider
