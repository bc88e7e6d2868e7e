#pragma once

#include "outrider/model_shape.h"
#include "runtime/checkpoint/json_field.h"

namespace outrider {

// Past this, float32 cannot tell one position from the next.
inline constexpr int kLongestContext = 1 << 24;

struct RopeConfig {
  Rope rope;
  // The longest sequence, once linear or yarn scaling has stretched it.
  int context = 0;
};

// Reads the RoPE keys of a whole config.json, in the layout of transformers 4 or 5. `positions` is
// its max_position_embeddings. Throws Error for a type other than default, linear, llama3 and yarn.
RopeConfig ReadRopeConfig(const JsonField& config, int head_dim, int positions);

}  // namespace outrider
