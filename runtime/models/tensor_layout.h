#pragma once

#include <string>

#include "outrider/checkpoint.h"

namespace outrider {

// Where a checkpoint keeps its language model. Plain data.
struct TensorLayout {
  // Whether a tensor belongs to another part of a multimodal model, such as its vision tower.
  bool IsForeign(const std::string& name) const;

  // Before "layers." and "norm".
  std::string body = "model.";
  std::string embedding = "model.embed_tokens";
  std::string head = "lm_head";
  bool tied = false;
  bool head_is_quantized = false;
};

// `tied` is what config.json says. A stored head that differs from the embedding counts all the
// same, as it does in transformers and vLLM, so this then reads both.
TensorLayout FindTensorLayout(const Checkpoint& checkpoint, bool tied);

}  // namespace outrider
