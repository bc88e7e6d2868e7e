// Host arithmetic on a Draft.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "outrider/draft.h"

namespace outrider {

// For each node, a bit for itself and for each of its ancestors.
using PathMasks = std::array<uint64_t, kMaxDraftNodes>;
PathMasks MakePathMasks(const Draft& draft);

inline int DepthOf(uint64_t path_mask) { return std::popcount(path_mask) - 1; }

// That of its deepest node.
int DepthOf(const Draft& draft);

bool IsChain(const Draft& draft);
// In all but the root.
bool SameGuesses(const Draft& a, const Draft& b);

struct DraftBounds {
  int depth = 0;
  int nodes = 1;
  int vocabulary = 0;
};

// Makes whatever a proposer wrote into a valid draft: sets the root, cuts it at its first invalid
// node, and clamps confidences. Returns whether nothing had to be cut.
bool RepairDraft(Draft& draft, TokenId root, const DraftBounds& bounds);

}  // namespace outrider
