#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "outrider/types.h"

namespace outrider {

// Which pages hold one proposer's state for all of their tokens. `pages` are a request's.
class FilledPages {
 public:
  explicit FilledPages(int page_count) : filled_(page_count) {}

  // For pages that change owners.
  void Clear(std::span<const PageId> pages) {
    for (const PageId page : pages) filled_[page] = false;
  }
  // The state, which covered the tokens below `covered`, has taken in `tokens` more.
  void Extend(std::span<const PageId> pages, int& covered, int tokens) {
    const int first = covered / kPageTokens;
    covered += tokens;
    for (int page = first; page < covered / kPageTokens; ++page) filled_[pages[page]] = true;
  }
  // Takes `covered` past the pages that another request has filled, to `most` at most.
  void Skip(std::span<const PageId> pages, int& covered, int most) const {
    const int end = std::min(most / kPageTokens, static_cast<int>(pages.size()));
    for (int page = covered / kPageTokens; page < end && filled_[pages[page]];) {
      covered = ++page * kPageTokens;
    }
  }

 private:
  std::vector<bool> filled_;
};

}  // namespace outrider
