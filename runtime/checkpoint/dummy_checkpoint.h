#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "outrider/checkpoint.h"

namespace outrider {

// A checkpoint with no files and no memory. GetFloats makes up any tensor from `seed` and the name,
// scaled so that a deep model's activations stay finite in float16. Has is always false, and Get
// throws Error. An embedding is like any matrix, unless its values are given a deviation.
std::unique_ptr<Checkpoint> MakeDummyCheckpoint(DType stored_type, uint64_t seed,
                                                std::optional<float> embedding_deviation = {});

}  // namespace outrider
