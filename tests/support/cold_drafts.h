// Exact verification hides a proposer's damaged state, so the drafts themselves are compared.
#pragma once

#include <functional>

#include "tests/support/engine_rig.h"

namespace outrider::test {

// Drafts made after chunked prefill in reused slots, after preemption, after pauses and after a
// prefix hit must equal the first draft of a fresh request with the same text. `add_proposer` is
// given each new rig.
void CheckDraftsEqualAColdRuns(const std::function<void(EngineRig&)>& add_proposer,
                               const TinyShape& target = {});
// The same for a proposer that observes on demand, after rows that it did not see were replayed:
// the request's own, and those of a prefix that another left in the cache.
void CheckDraftsAfterReplays(const std::function<void(EngineRig&)>& add_proposer);

}  // namespace outrider::test
