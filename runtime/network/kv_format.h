// Which layers keep their KV in FP8, and with which scales.
#pragma once

#include <string>
#include <vector>

#include "outrider/checkpoint.h"
#include "outrider/model_shape.h"

namespace outrider::nn {

// A layer that is not in FP8 has the activation type.
struct KvFormat {
  // `layer` counts from 0, recurrent layers included.
  bool IsFp8(int layer, int window) const;

  bool fp8 = false;
  // The exceptions.
  std::vector<int> skipped_layers;
  bool skips_windows = false;
};

// Those that the checkpoint stores for an attention module, or 1. Throws Error, naming the tensor,
// unless it is one positive finite number.
KvScales ReadKvScales(const Checkpoint& checkpoint, const std::string& module);

}  // namespace outrider::nn
