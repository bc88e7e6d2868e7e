#pragma once

#include "outrider/checkpoint.h"

namespace outrider {

// Whether the checkpoint stores both an embedding and an output head, and they differ. Such a head
// counts even if config.json ties the two, as it does in transformers and vLLM. Reads both.
bool StoresDistinctHead(const Checkpoint& checkpoint);

}  // namespace outrider
