#pragma once

#include <string>
#include <vector>

#include "head_spec.h"
#include "outrider/checkpoint.h"

namespace outrider::eagle {

// The target's id for each row of the head's output matrix, rising. Throws Error, naming the tensor
// and the head, for a d2t that is missing or impossible, or that disagrees with t2d.
std::vector<TokenId> ReadTargetIds(const Checkpoint& tensors, const HeadSpec& spec,
                                   const std::string& head_name);

}  // namespace outrider::eagle
