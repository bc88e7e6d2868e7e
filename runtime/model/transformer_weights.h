#pragma once

#include <memory>
#include <vector>

#include "outrider/checkpoint.h"
#include "outrider/device.h"
#include "outrider/linear.h"
#include "outrider/model_shape.h"
#include "outrider/quantizer.h"
#include "outrider/rows.h"

namespace outrider {

// A layer's matrices, by their Hugging Face names.
struct LayerStacks {
  LayerStacks(const ModelShape& shape, int layer);

  WeightStack qkv;
  WeightStack output;
  WeightStack gate_up;
  WeightStack down;
};

// Those of every layer, in the order in which they are loaded.
std::vector<WeightStack> AllLayerStacks(const ModelShape& shape);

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

// A Llama-style model's weights on a device, read by their Hugging Face names.
struct TransformerWeights {
  // Throws Error for a tensor that is missing or misshapen.
  TransformerWeights(Device& device, const ModelShape& shape, const Checkpoint& checkpoint,
                     std::unique_ptr<Quantizer> layer_loader, const PassLimits& limits);

  DenseLinear& OutputHead() const { return untied_head ? *untied_head : *embedding; }

  // First, since it must outlive the layers' matrices.
  std::unique_ptr<Quantizer> loader;
  std::unique_ptr<DenseLinear> embedding;
  std::vector<LayerWeights> layers;
  DeviceArray<float> final_norm;
  std::unique_ptr<DenseLinear> untied_head;
};

}  // namespace outrider
