#include "runtime/model/dense_loader.h"

#include <vector>

namespace outrider {

QuantizerNeeds DenseLoader::Describe(const QuantizerDescribeContext& context) {
  QuantizerNeeds needs = {.input_step = 8};
  for (const WeightStack& stack : context.stacks) {
    for (const WeightModule& module : stack.modules) {
      needs.memory.weight_bytes += context.dense_weight_bytes * module.outputs * stack.inputs;
    }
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
