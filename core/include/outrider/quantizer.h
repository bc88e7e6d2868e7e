#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "outrider/checkpoint.h"
#include "outrider/device.h"
#include "outrider/linear.h"
#include "outrider/model_shape.h"

namespace outrider {

struct QuantizerDescribeContext {
  const ModelShape& shape;
  DeviceKind device_kind;
};

struct QuantizerNeeds {
  // Scales and zero points included.
  double bits_per_weight = 16;
  // Shared by all of a model's matrices.
  size_t workspace_bytes = 0;
};

struct QuantizerContext {
  Device& device;
};

struct WeightModule {
  // Such as "model.layers.0.self_attn.q_proj", to which a format adds ".weight" or its own endings.
  std::string name;
  int outputs = 0;
};

// Modules with the same input, to be stacked into one Linear. Valid during the call.
struct WeightRequest {
  const Checkpoint& checkpoint;
  std::span<const WeightModule> modules;
  int inputs = 0;
  LinearUse use;
};

// Makes the Linears of a model's layers at load time, from float weights or from a checkpoint that
// is already quantized. It outlives them. Embedding, output head and biases are not its concern.
class Quantizer {
 public:
  virtual ~Quantizer() = default;

  // Throws Error, naming the tensor, for what it cannot read.
  virtual std::unique_ptr<Linear> Load(const WeightRequest& request) = 0;
};

}  // namespace outrider
