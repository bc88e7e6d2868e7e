#pragma once

#include <memory>
#include <string>
#include <vector>

#include "outrider/checkpoint.h"
#include "outrider/device.h"
#include "outrider/linear.h"
#include "outrider/quantizer.h"
#include "outrider/rows.h"
#include "runtime/parallel/shard.h"

namespace outrider {

struct Projection {
  std::unique_ptr<Linear> matrix;
  // Empty if the model has none.
  DeviceArray<float> bias;
};

struct LayerWeights {
  DeviceArray<float> attention_norm;
  Projection qkv;
  // Empty if the model has none.
  DeviceArray<float> query_norm;
  DeviceArray<float> key_norm;
  Projection output;
  DeviceArray<float> mlp_norm;
  Projection gate_up;
  Projection down;
};

// A shard of a Llama-style model's weights on a device, read by their Hugging Face names.
struct TransformerWeights {
  // Throws Error for a tensor that is missing or misshapen. A long load is logged as `task`.
  TransformerWeights(Device& device, const Shard& shard, const Checkpoint& checkpoint,
                     std::unique_ptr<Quantizer> layer_loader, const PassLimits& limits,
                     const std::string& task);

  DenseLinear& OutputHead() const { return own_head ? *own_head : *embedding; }

  // First, since it must outlive the layers' matrices.
  std::unique_ptr<Quantizer> loader;
  // Whole on rank 0, and null on the others.
  std::unique_ptr<DenseLinear> embedding;
  std::vector<LayerWeights> layers;
  DeviceArray<float> final_norm;
  // Null if the embedding serves as the head.
  std::unique_ptr<DenseLinear> own_head;
};

}  // namespace outrider
