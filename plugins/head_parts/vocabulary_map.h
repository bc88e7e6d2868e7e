#pragma once

#include <string>
#include <vector>

#include "outrider/checkpoint.h"

namespace outrider::heads {

// The target's id for each row of the head's output matrix, rising. Throws Error, naming the tensor
// and the head, for a d2t that is missing or impossible, or that disagrees with t2d.
std::vector<TokenId> ReadTargetIds(const Checkpoint& tensors, int draft_vocabulary, int vocabulary,
                                   const std::string& head_name);

}  // namespace outrider::heads
