#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace outrider {

// None may be empty. Shared, since a request may have many answers. Null means none.
using StopList = std::shared_ptr<const std::vector<std::string>>;

// Ends a text just before its first stop string: the one that is complete first, and the longest of
// those. The result does not depend on how the text is split into pieces.
class StopStrings {
 public:
  explicit StopStrings(StopList stops) : stops_(std::move(stops)) {}

  // Returns the text that is now sure to be no part of a match. After a match, that is nothing.
  // Unless `may_match`, a stop string that is completed by this piece is passed over.
  std::string Push(std::string_view piece, bool may_match = true);

  // Returns what was held back, for a text that has ended.
  std::string Finish();

  // Views the list.
  std::optional<std::string_view> Match() const { return match_; }

 private:
  // Of a match that ends after the first `searched` bytes.
  std::optional<size_t> FindMatch(size_t searched);
  size_t FindPossibleStart() const;

  StopList stops_;
  std::string held_;
  std::optional<std::string_view> match_;
};

}  // namespace outrider
