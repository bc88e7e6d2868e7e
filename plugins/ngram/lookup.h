// Finds the longest ending of a text that also occurs earlier in it, and copies what followed.
#pragma once

#include <cstdint>

#include "outrider/device.h"
#include "outrider/draft.h"
#include "outrider/types.h"

namespace outrider::ngram {

struct Lookup {
  // Device memory.
  const TokenId* text;
  int32_t length;
  int32_t depth;
};

struct MatchLengths {
  int32_t least;
  int32_t most;
};

// Scores the match that ends just before text[next]: the longer the higher, then the earlier. 0
// means that it is too short.
OUTRIDER_HOST_DEVICE inline uint64_t ScoreMatch(const Lookup& lookup, MatchLengths lengths,
                                                int next) {
  int length = 0;
  while (length < lengths.most && length < next &&
         lookup.text[next - 1 - length] == lookup.text[lookup.length - 1 - length]) {
    ++length;
  }
  if (length < lengths.least) return 0;
  return static_cast<uint64_t>(length) << 32 | static_cast<uint32_t>(INT32_MAX - next);
}

OUTRIDER_HOST_DEVICE inline void WriteDraft(const Lookup& lookup, uint64_t score, Draft& draft) {
  if (score == 0) return;
  const auto matched = static_cast<int>(score >> 32);
  const int next = INT32_MAX - static_cast<int>(score & UINT32_MAX);
  // A copy that reaches the end of the text runs on into itself, as a repeating text does.
  const int period = lookup.length - next;
  float confidence = 1;
  for (int node = 1; node <= lookup.depth; ++node) {
    // A rough prior: the longer a match has held, the likelier it is to hold once more.
    const auto held = static_cast<float>(matched + node - 1);
    confidence *= held / (held + 2);
    draft.token[node] = lookup.text[next + (node - 1) % period];
    draft.parent[node] = node - 1;
    draft.confidence[node] = confidence;
  }
  draft.size = lookup.depth + 1;
}

// Each writes drafts[i] for lookups[i], both in device memory.
void LookUpOnCpu(const Lookup* lookups, int count, MatchLengths lengths, Draft* drafts);
void LookUpOnCuda(Device& device, const Lookup* lookups, int count, MatchLengths lengths,
                  Draft* drafts);

}  // namespace outrider::ngram
