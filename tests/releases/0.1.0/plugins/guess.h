// The guess itself, which the kernel and its CPU twin share.
#pragma once

#include "outrider/device.h"
#include "outrider/draft.h"

namespace example {

struct Text {
  // Device memory.
  const outrider::TokenId* tokens;
  int length;
  int depth;
};

// The last place of `token` that has a successor, among every `step`-th from `first` on; or -1.
OUTRIDER_HOST_DEVICE inline int LastPlace(const Text& text, outrider::TokenId token, int first,
                                          int step) {
  int last = -1;
  for (int place = first; place < text.length - 1; place += step) {
    if (text.tokens[place] == token) last = place;
  }
  return last;
}

OUTRIDER_HOST_DEVICE inline void SetNode(outrider::Draft& draft, int node,
                                         outrider::TokenId token) {
  draft.token[node] = token;
  draft.parent[node] = node - 1;
  draft.confidence[node] = 1.0F / static_cast<float>(node + 1);
  draft.size = node + 1;
}

// Queues drafts[i] for texts[i], both in device memory.
void GuessOnCuda(outrider::Device& device, const Text* texts, int count, outrider::Draft* drafts);

}  // namespace example
