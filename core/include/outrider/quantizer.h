#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "outrider/checkpoint.h"
#include "outrider/device.h"
#include "outrider/linear.h"
#include "outrider/memory_needs.h"

namespace outrider {

// How many of a stored matrix's outputs, or inputs, are left out at each end: none, unless a model
// is spread over several devices. Multiples of 8.
struct Cut {
  int before = 0;
  int after = 0;

  int Stored(int kept) const { return before + kept + after; }
};

struct WeightModule {
  // Such as "model.layers.0.self_attn.q_proj", to which a format adds ".weight" or its own endings.
  std::string name;
  int outputs = 0;
  Cut output_cut;
};

// Modules with the same input, to be stacked into one Linear.
struct WeightStack {
  std::vector<WeightModule> modules;
  int inputs = 0;
  Cut input_cut;
  // Unless 0, the modules are those of so many experts in turn, and the Linear is as ExpertRouting
  // describes it. Its rows are then `choices` times those of LinearUse.
  int experts = 0;
  int choices = 0;
};

struct QuantizerNeeds {
  // Of all its Linears.
  MemoryNeeds memory;
  // Inputs may be cut at multiples of this. 0 means never, which costs more traffic between
  // devices.
  int input_step = 0;
  // Without this, a model that has experts is refused.
  bool loads_experts = false;
};

// It and what it views last for one call.
struct QuantizerDescribeContext {
  // All that Load will be asked for.
  std::span<const WeightStack> stacks;
  LinearUse use;
  DeviceKind device_kind = DeviceKind::kCpu;
  // What an unquantized weight would take.
  size_t dense_weight_bytes = 2;
  // For a checkpoint that is already quantized, its quantization_config as JSON. Else empty.
  std::string_view stored_format;
};

struct QuantizerContext : QuantizerDescribeContext {
  // It outlives the quantizer.
  Device& device;
};

// Valid during the call.
struct WeightRequest {
  const Checkpoint& checkpoint;
  const WeightStack& stack;
  // For a stack of experts. Its lists outlive the Linear.
  ExpertRouting routing = {};

  // A module's float weights, less what is cut: [outputs, inputs]. Throws Error, naming the tensor.
  StoredTensor Weights(const WeightModule& module) const {
    const Cut& outputs = module.output_cut;
    const Cut& inputs = stack.input_cut;
    return checkpoint
        .GetFloats(module.name + ".weight",
                   {outputs.Stored(module.outputs), inputs.Stored(stack.inputs)})
        .Part({outputs.before, module.outputs}, {inputs.before, stack.inputs});
  }
};

// Makes the Linears of a model's layers at load time, from float weights or from a checkpoint that
// is already quantized. It outlives them. It gets an output head only if that is stored quantized,
// or if its options set a `bool quantize_output_head`. Its Describe returns QuantizerNeeds.
class Quantizer {
 public:
  virtual ~Quantizer() = default;

  // Throws Error, naming the tensor, for what it cannot read.
  virtual std::unique_ptr<Linear> Load(const WeightRequest& request) = 0;
};

}  // namespace outrider
