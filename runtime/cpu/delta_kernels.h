// Vector code for the gated delta rule, on the calling thread.
#pragma once

#include <cstddef>

#include "runtime/delta_rule.h"

namespace outrider::cpu {

float Dot(const float* first, const float* second, size_t size);

// One row, for one tile of a state.
struct TileStep {
  // A multiple of 8.
  int key_dim = 0;
  const float* key = nullptr;
  // Null if no result is wanted.
  const float* query = nullptr;
  // Both have kTileColumns.
  const float* values = nullptr;
  float* results = nullptr;
  DeltaGates gates = {};
};

// `tile` is [keys, kTileColumns].
void StepTile(const TileStep& step, float* tile);

}  // namespace outrider::cpu
