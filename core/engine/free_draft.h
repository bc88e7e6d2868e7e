// Drafts that need no proposer: the text that a grammar forces, or that a client predicts. They are
// verified like any other. Even forced text is, since the target may spell it with other tokens.
#pragma once

#include "core/engine/sequence.h"

namespace outrider {

// Call it after each step that leaves the answer unfinished.
void FindFreeDraft(Sequence& sequence, int max_depth);

// How much of that draft a request may use now, at most `max_depth`.
int FreeDepth(const Sequence& sequence, int max_depth);

// Makes it the task's draft, as far as that has nodes, unless the task's own draft has it already
// or is likelier.
void UseFreeDraft(Task& task, int max_depth);

}  // namespace outrider
