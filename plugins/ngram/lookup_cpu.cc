#include <algorithm>

#include "lookup.h"

namespace outrider::ngram {

void LookUpOnCpu(const Lookup* lookups, int count, MatchLengths lengths, Draft* drafts) {
  for (int i = 0; i < count; ++i) {
    uint64_t best = 0;
    for (int next = 1; next < lookups[i].length; ++next) {
      best = std::max(best, ScoreMatch(lookups[i], lengths, next));
    }
    WriteDraft(lookups[i], best, drafts[i]);
  }
}

}  // namespace outrider::ngram
