// Drafts that a grammar makes for free. They are verified like any other, since the target may
// spell the same text with other tokens.
#pragma once

#include "core/sequence.h"

namespace outrider {

// How many of its forced tokens a request may draft now, at most `max_depth`.
int ForcedDepth(const Sequence& sequence, int max_depth);

// Makes them the task's draft, as far as it has nodes, unless its own draft has them already.
void UseForcedDraft(Task& task, int max_depth);

}  // namespace outrider
