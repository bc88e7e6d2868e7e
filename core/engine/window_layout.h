#pragma once

#include <algorithm>
#include <cstdint>

#include "outrider/types.h"

namespace outrider {

// What a request takes of a pool whose sliding windows give their pages back. There, 16 tokens take
// a page of the pool for good, and `parts` more while they are in the window. The scheduler, the
// plan and the metrics count all of those as one page, and so does this. With no parts, every
// figure is that of a pool with no windows. Plain data.
struct WindowLayout {
  // Of the pool's own pages, kNullPage included, for `pages` that include it too.
  int PoolPages(int pages) const { return (pages - 1) * (parts + 1) + 1; }
  // The first page that the row at this position sees.
  int FirstSeen(int position) const { return std::max(position + 1 - window, 0) / kPageTokens; }
  // The first that a request holds. A prefix hit may end a little before its last token.
  int FirstHeld(int computed) const { return FirstSeen(computed - kHeldBeyondWindow); }

  // The most pages that a request takes from the free ones on its way from `computed` to `length`.
  int PagesToReach(int computed, int length) const {
    const int added = PagesFor(length) - PagesFor(computed);
    const int most_held = PagesFor(window + kHeldBeyondWindow) + 1 + PagesFor(pass_rows);
    const int growth = std::min(added, most_held - (PagesFor(computed) - FirstSeen(computed)));
    return CeilDiv(added + parts * growth, parts + 1);
  }
  // The smallest pool that serves a request. Its prefix hit is rounded up by itself.
  int PagesToServe(int tokens) const {
    return std::min(PagesFor(tokens), PagesToReach(0, tokens) + 1);
  }
  // The share of its KV that a request still has, and reads in a step.
  double KeptShare(double tokens) const {
    return (1 + parts * std::min(window / tokens, 1.0)) / (parts + 1);
  }

  static constexpr int kHeldBeyondWindow = 2 * kPageTokens;

  int parts = 0;
  // The largest.
  int window = 0;
  // As PassLimits::rows.
  int pass_rows = 0;
};

}  // namespace outrider
