#include "runtime/network/dense_loader.h"

#include <vector>

namespace outrider {

QuantizerNeeds DenseLoader::Describe(std::span<const WeightStack> stacks, const DeviceSizes& sizes,
                                     DType stored) {
  QuantizerNeeds needs = {.input_step = 8};
  for (const WeightStack& stack : stacks) {
    int outputs = 0;
    for (const WeightModule& module : stack.modules) outputs += module.outputs;
    needs.memory.weight_bytes += sizes.MatrixBytes(outputs, stack.inputs, stored);
  }
  return needs;
}

std::unique_ptr<DenseLinear> DenseLoader::LoadDense(const WeightRequest& request) {
  std::vector<StoredTensor> parts;
  parts.reserve(request.stack.modules.size());
  for (const WeightModule& module : request.stack.modules) parts.push_back(request.Weights(module));
  return ops_.LoadMatrix(parts, use_);
}

}  // namespace outrider
