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
    // As in Source.
    float global_scale = 1;
  };

  int outputs = 0;
  // Absent if it stays unquantized.
  std::optional<Grouping> grouping;
  // Absent if it comes as float `weights`.
  std::optional<Packed> packed;
  StoredTensor weights;
  // Where the module's inputs begin in `weights`, whose rows are whole if they have one scale.
  int first_input = 0;
  // As Source::order. Empty if inputs stay in their order.
  std::vector<int32_t> order;
  // As in MatrixFormat. Floats then take the scales of each run's first output.
  bool runs_share_scales = false;
};

// Throws Error, naming the tensor.
inline Module FloatModule(const WeightRequest& request, const WeightModule& module,
                          const std::optional<Grouping>& grouping) {
  if (!grouping || grouping->size != kWholeRow) {
    return {.outputs = module.outputs, .grouping = grouping, .weights = request.Weights(module)};
  }
  const Cut& cut = request.stack.input_cut;
  const WeightStack uncut = {.inputs = cut.Stored(request.stack.inputs)};
  return {.outputs = module.outputs,
          .grouping = grouping,
          .weights = WeightRequest{request.checkpoint, uncut}.Weights(module),
          .first_input = cut.before};
}

}  // namespace outrider::quant
