#pragma once

#include <span>
#include <string>
#include <vector>

#include "outrider/checkpoint.h"

namespace outrider::heads {

// The target's id for each row of the head's output matrix, rising. Throws Error, naming the tensor
// and the head, for a d2t that is missing or impossible, or that disagrees with t2d.
std::vector<TokenId> ReadTargetIds(const Checkpoint& tensors, int draft_vocabulary, int vocabulary,
                                   const std::string& head_name);

// The other way: the row of each of the target's tokens, or -1 for one that the head lacks.
std::vector<int32_t> RowsOfTokens(std::span<const TokenId> target_ids, int vocabulary);

}  // namespace outrider::heads
