#pragma once

#include <memory>
#include <vector>

#include "head_spec.h"
#include "outrider/context.h"

namespace outrider::eagle {

// A vector that the head lacks is empty, and a matrix null.
struct Projection {
  std::unique_ptr<Linear> matrix;
  DeviceArray<float> bias;
};

struct LayerWeights {
  DeviceArray<float> attention_norm;
  // Apart, since following the target needs no queries.
  std::unique_ptr<Linear> query;
  std::unique_ptr<Linear> key_value;
  DeviceArray<float> qkv_bias;
  DeviceArray<float> query_norm;
  DeviceArray<float> key_norm;
  Projection output;
  DeviceArray<float> mlp_norm;
  Projection gate_up;
  Projection down;
};

// The most rows of a pass, before padding.
struct HeadRows {
  int observed = 0;
  int drafted = 0;
};

// A head's weights on a device.
struct HeadWeights {
  static MemoryNeeds Needs(const HeadSpec& spec, ModelSource& source, const HeadRows& rows,
                           const DeviceSizes& sizes);

  // Throws Error, naming the tensor, for one that is missing, misshapen or left over.
  HeadWeights(const HeadSpec& spec, ModelSource& source, const HeadRows& rows, Device& device);

  // First, since it must outlive the matrices.
  std::unique_ptr<Quantizer> loader;
  std::unique_ptr<DenseLinear> embedding;
  // Over all taps. With fc_norm, each has its own part.
  DeviceArray<float> tap_norm;
  Projection fc;
  DeviceArray<float> hidden_norm;
  std::vector<LayerWeights> layers;
  DeviceArray<float> final_norm;
  std::unique_ptr<DenseLinear> output;
};

}  // namespace outrider::eagle
