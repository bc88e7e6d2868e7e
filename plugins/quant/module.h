#pragma once

#include <optional>
#include <vector>

#include "outrider/checkpoint.h"
#include "outrider/quantizer.h"
#include "source.h"

namespace outrider::quant {

// One module's tensors in host memory, and how to read them. Valid while their checkpoint lives.
struct Module {
  struct Packed {
    StoredTensor codes;
    StoredTensor scales;
    std::optional<StoredTensor> zeros;
    // With no addresses yet.
    PackedInts code_packing;
    Strides scale_strides;
    PackedInts zero_packing;
  };

  int outputs = 0;
  // Absent if it stays unquantized.
  std::optional<Grouping> grouping;
  // Absent if it comes as float `weights`.
  std::optional<Packed> packed;
  StoredTensor weights;
  // As Source::order. Empty if inputs stay in their order.
  std::vector<int32_t> order;
};

// Throws Error, naming the tensor.
inline Module FloatModule(const Checkpoint& checkpoint, const WeightModule& module, int inputs,
                          const std::optional<Grouping>& grouping) {
  return {.outputs = module.outputs,
          .grouping = grouping,
          .weights = checkpoint.GetFloats(module.name + ".weight", {module.outputs, inputs})};
}

}  // namespace outrider::quant
