#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "ending.h"

namespace outrider::suffix {

// An earlier place that has the last `length` tokens of an ending, and the token that came next.
struct Match {
  TokenId next;
  int length;
  // How many of about its length are more recent.
  int age;
};

// Finds matches in a text that only grows, and which the caller keeps. A search takes a bounded
// time, and the index at most 18 bytes a token beyond its first 12 KiB.
class MatchIndex {
 public:
  // A token that matches nothing, to part one text from the next.
  static constexpr TokenId kBreak = -1;

  // Takes in up to `most` further tokens, and returns how many that were.
  int Extend(std::span<const TokenId> text, int most);
  // Appends the most recent matches of each length, up to `longest`, that lie past `first`.
  void Find(std::span<const TokenId> text, const Ending& ending, int longest, int first,
            std::vector<Match>& matches) const;

 private:
  // Places are listed by their last so many tokens. With one list, the many short matches of a
  // common token would hide the long ones.
  static constexpr std::array<int, 3> kOrders = {1, 3, 8};

  // Chains of places, newest first. A place is a count of tokens, and 0 ends a chain.
  struct Chains {
    std::vector<int32_t> newest;
    std::vector<int32_t> older;
  };

  std::array<Chains, kOrders.size()> chains_;
  int indexed_ = 0;
};

}  // namespace outrider::suffix
