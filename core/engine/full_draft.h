// The drafts that a request would have had, if the scheduler neither shortened nor trimmed any.
#pragma once

#include <optional>
#include <vector>

#include "outrider/types.h"

namespace outrider {

// Without the root.
struct DraftExtent {
  int depth = 0;
  int tokens = 0;
};

// What one token of an answer would have been to full drafts.
struct TokenScore {
  enum Kind {
    // No proposer could have been asked for it, or a free draft took their place.
    kExempt,
    // The scheduler did not let a proposer guess it.
    kUnknown,
    // The proposers were asked, and had no draft.
    kNoDraft,
    kRight,
    // These two end a draft: the target's token in place of a guess, and after the deepest one.
    kWrong,
    kBonus
  };

  Kind kind = kExempt;
  // The rest is for the last three kinds. Who began the draft.
  int proposer = -1;
  // If the draft begins at this token, how many tokens it has.
  int drafted = 0;
  // After a right guess, how much deeper the draft goes.
  int depth_left = 0;
};

// Where a request stands in its full drafts. DraftScorer keeps it, also through preemption.
struct FullDraft {
  // A trimmed draft that the answer has agreed with, as far as `tip`.
  struct Tail {
    std::vector<TokenId> token;
    std::vector<int32_t> parent;
    int tip = 0;
    // 0 if there is nothing to follow.
    int depth_left = 0;
    int proposer = -1;
    DraftExtent full;
  };

  // Who began the one that is right so far, if one is.
  std::optional<int> proposer;
  int depth_left = 0;
  Tail tail;
};

}  // namespace outrider
