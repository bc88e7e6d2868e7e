#include "runtime/network/network_weights.h"

#include <algorithm>
#include <utility>

#include "kernel_parts/chained_weights.h"
#include "outrider/error.h"
#include "outrider/operations.h"
#include "runtime/argument_checks.h"
#include "runtime/checkpoint/weights.h"
#include "runtime/float_formats.h"
#include "runtime/log/long_task.h"
#include "runtime/network/dense_loader.h"
#include "runtime/network/expert_tensors.h"

namespace outrider::nn {
namespace {

StoredTensor VectorOf(const Checkpoint& checkpoint, const WeightModule& module,
                      const std::string& ending, const std::vector<int64_t>& shape = {}) {
  const Cut& cut = module.output_cut;
  const std::vector<int64_t> flat = {cut.Stored(module.outputs)};
  StoredTensor whole = checkpoint.GetFloats(module.name + ending, shape.empty() ? flat : shape);
  whole.shape = flat;
  return whole.Part({cut.before, module.outputs}, {0, 1});
}

// In float32, in which a small weight survives the sum.
StoredTensor Adjusted(const StoredTensor& tensor, const WeightVector& vector) {
  const auto values = std::make_shared<std::vector<float>>(JoinAsFloats({&tensor, 1}));
  for (float& value : *values) value = (value + vector.offset) * vector.factor;
  const auto bytes = std::as_bytes(std::span(*values));
  return {tensor.name, DType::kFloat32, tensor.shape, bytes, {}, {values, bytes.data()}};
}

DeviceArray<float> LoadWeightVector(Operations& ops, const Checkpoint& checkpoint,
                                    const WeightVector& vector) {
  std::vector<StoredTensor> parts;
  for (const WeightModule& module : vector.modules) {
    StoredTensor& part =
        parts.emplace_back(VectorOf(checkpoint, module, vector.ending, vector.shape));
    if (vector.offset != 0 || vector.factor != 1) part = Adjusted(part, vector);
  }
  return ops.LoadVector(parts);
}

// Row by row, in the activation type.
DeviceMatrix LoadPlainMatrix(Device& device, const WeightRequest& request) {
  const DType type = device.ActivationType();
  std::vector<StoredTensor> parts;
  for (const WeightModule& module : request.stack.modules) {
    if (IsStoredQuantized(request.checkpoint, module.name))
      throw Error(module.name + " is stored quantized, but is only supported as floats");
    RequireFinite(parts.emplace_back(request.Weights(module)), type);
  }
  const auto [outputs, inputs] = CheckStack(parts);
  DeviceMatrix matrix(device, type, outputs, inputs);
  const std::vector<float> values = JoinAsFloats(parts);
  if (type == DType::kFloat32) {
    device.Upload(matrix.View().data, values.data(), values.size() * sizeof(float));
    return matrix;
  }
  std::vector<uint16_t> rounded(values.size());
  std::ranges::transform(values, rounded.begin(), type == DType::kFloat16 ? ToFloat16 : ToBFloat16);
  device.Upload(matrix.View().data, rounded.data(), rounded.size() * sizeof(uint16_t));
  return matrix;
}

// Some quantizing tools store a bias of zeros where the model has none.
void RefuseBias(const Checkpoint& checkpoint, const WeightModule& module) {
  if (!checkpoint.Has(module.name + ".bias")) return;
  const StoredTensor bias = VectorOf(checkpoint, module, ".bias");
  if (std::ranges::count(JoinAsFloats({&bias, 1}), 0.0F) == module.outputs) return;
  throw Error("tensor " + bias.name + " is not zero, but config.json gives that layer no bias");
}

// They lie in the order of their use.
void ChainWeights(const std::vector<std::unique_ptr<Linear>>& matrices) {
  ChainedWeights* last = nullptr;
  for (const auto& matrix : matrices) {
    auto* chained = dynamic_cast<ChainedWeights*>(matrix.get());
    if (last != nullptr && chained != nullptr) last->next = chained->own;
    last = chained;
  }
}

bool Scores(const Blueprint& blueprint, int table) {
  return std::ranges::any_of(blueprint.operations, [table](const Operation& step) {
    return step.Is<op::Score>() && std::get<op::Score>(step.kind).table == table;
  });
}

}  // namespace

size_t NetworkWeights::Bytes(const Blueprint& blueprint, const DeviceSizes& sizes, DType stored) {
  size_t bytes = DenseLoader::Describe(blueprint.tables, sizes, stored).memory.weight_bytes;
  for (const WeightVector& vector : blueprint.vectors) {
    for (const WeightModule& module : vector.modules) bytes += sizeof(float) * module.outputs;
  }
  const auto add_plain = [&](const WeightStack& stack) {
    bytes +=
        DeviceMatrix::Bytes(blueprint.settings.activation_type, OutputsOf(stack), stack.inputs);
  };
  for (const WeightStack& stack : blueprint.delta_gates) add_plain(stack);
  for (const Mixture& mixture : blueprint.mixtures) add_plain(mixture.router);
  return bytes;
}

NetworkWeights::NetworkWeights(const Blueprint& blueprint, Device& device, WeightSource source,
                               const PassLimits& limits, const ExpertLists& lists)
    : quantizer(std::move(source.quantizer)),
      head_quantizer(std::move(source.head_quantizer)),
      caches(blueprint.caches) {
  const ExpertTensors with_experts(source.checkpoint, blueprint);
  const PaddedHeads checkpoint(with_experts, blueprint.padded);
  int64_t modules = std::ssize(blueprint.tables);
  for (const WeightStack& stack : blueprint.matrices) modules += std::ssize(stack.modules);
  LongTask progress(source.task, modules, "matrices");

  for (const WeightStack& table : blueprint.tables) {
    const int index = static_cast<int>(tables.size());
    const bool is_head = index == blueprint.own_head;
    const Checkpoint& from = is_head && blueprint.copies_head ? *source.target : checkpoint;
    const int rows = Scores(blueprint, index) ? limits.logit_rows : 1;
    const LinearUse use = {device.RowBucket(rows), /*float_output=*/true};
    if (is_head && head_quantizer) {
      quantized_head = head_quantizer->Load({from, table});
      tables.emplace_back();
    } else if (std::ranges::count(blueprint.bare_tables, index) > 0) {
      const WeightModule& module = table.modules.front();
      const StoredTensor tensor = from.GetFloats(module.name, {module.outputs, table.inputs});
      tables.push_back(device.Ops().LoadMatrix({&tensor, 1}, use));
    } else {
      tables.push_back(DenseLoader(device.Ops(), use).LoadDense({from, table}));
    }
    progress.Advance(1);
  }
  // These are quick, so a mismatch in them shows before the long part.
  for (const WeightVector& vector : blueprint.vectors) {
    vectors.push_back(LoadWeightVector(device.Ops(), checkpoint, vector));
  }
  for (const std::string& name : blueprint.scalars) {
    const StoredTensor scalar = checkpoint.GetFloats(name, {1});
    RequireFinite(scalar, device.ActivationType());
    scalars.push_back(FloatAt(scalar, 0));
  }
  for (const WeightStack& stack : blueprint.delta_gates) {
    delta_gates.push_back(LoadPlainMatrix(device, {checkpoint, stack}));
  }
  for (const auto& [place, module] : blueprint.fp8_layers) {
    caches[place.cache].fp8_scales[place.layer] = ReadKvScales(checkpoint, module);
  }
  std::vector<ExpertRouting> routings(blueprint.matrices.size());
  for (const Mixture& mixture : blueprint.mixtures) {
    std::fill_n(&routings[mixture.first_matrix], 2,
                lists.Routing(static_cast<int>(routers.size())));
    routers.push_back(LoadPlainMatrix(device, {checkpoint, mixture.router}));
  }
  for (const WeightStack& stack : blueprint.matrices) {
    matrices.push_back(quantizer->Load({checkpoint, stack, routings[matrices.size()]}));
    progress.Advance(std::ssize(stack.modules));
  }
  ChainWeights(matrices);
  for (const WeightModule& module : blueprint.unbiased) RefuseBias(checkpoint, module);
}

}  // namespace outrider::nn
