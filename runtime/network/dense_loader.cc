#include "runtime/network/dense_loader.h"

#include <algorithm>
#include <vector>

#include "runtime/network/blueprint.h"

namespace outrider {
namespace {

std::vector<StoredTensor> PartsOf(const WeightRequest& request) {
  std::vector<StoredTensor> parts;
  parts.reserve(request.stack.modules.size());
  for (const WeightModule& module : request.stack.modules) parts.push_back(request.Weights(module));
  return parts;
}

}  // namespace

QuantizerNeeds DenseLoader::Describe(std::span<const WeightStack> stacks, const DeviceSizes& sizes,
                                     DType stored) {
  QuantizerNeeds needs = {.input_step = 8, .loads_experts = true};
  for (const WeightStack& stack : stacks) {
    const int matrices = std::max(stack.experts, 1);
    needs.memory.weight_bytes +=
        matrices * sizes.MatrixBytes(nn::OutputsOf(stack) / matrices, stack.inputs, stored);
  }
  return needs;
}

std::unique_ptr<DenseLinear> DenseLoader::LoadDense(const WeightRequest& request) {
  return ops_.LoadMatrix(PartsOf(request), use_);
}

std::unique_ptr<Linear> DenseLoader::Load(const WeightRequest& request) {
  if (request.stack.experts == 0) return LoadDense(request);
  return ops_.LoadExperts(PartsOf(request), request.routing);
}

}  // namespace outrider
