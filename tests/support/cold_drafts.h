// Exact verification hides a proposer's damaged state, so the drafts themselves are compared.
#pragma once

#include <functional>

#include "tests/support/engine_rig.h"

namespace outrider::test {

// Drafts made after chunked prefill in reused slots, after preemption, after pauses and after a
// prefix hit must equal the first draft of a fresh request with the same text. `add_proposer` is
// given each new rig.
void CheckDraftsEqualAColdRuns(const std::function<void(EngineRig&)>& add_proposer);

}  // namespace outrider::test
