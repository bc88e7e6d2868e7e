#pragma once

#include <cstdint>

#include "outrider/types.h"

namespace outrider {

// A tree of guesses for one request, laid out alike on host and device.
//
// Node 0 is the root, the request's last token, which the engine fills in. parent[i] < i, so any
// prefix of the arrays is a tree, and a chain has parent[i] = i - 1. confidence[i] is the chance
// that the whole path to node i is accepted, and never rises with i.
struct Draft {
  // Nodes, counting the root. Less than 2 means no draft.
  int32_t size;
  TokenId token[kMaxDraftNodes];
  int32_t parent[kMaxDraftNodes];
  float confidence[kMaxDraftNodes];
};

// The distributions that a chain was drawn from, for the classic acceptance test. The proposer owns
// this device memory, and keeps it unchanged until its next Propose.
//
// Attach it only if each token was drawn under NoiseUse::kDraft, and its confidence was fixed
// before the draw: otherwise trimming biases the answer. It is ignored for a greedy or seeded
// request, and in a list of several proposers.
struct DraftProbabilities {
  // Node i was drawn from the `width` floats at data + (i - 1) * stride. Null means none.
  const float* data = nullptr;
  int64_t stride = 0;
  // Tokens from here on have probability 0.
  int32_t width = 0;
};

}  // namespace outrider
