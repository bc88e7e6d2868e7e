#include "packer.h"

#include <algorithm>
#include <vector>

#include "kernel_parts/stored_floats.h"

namespace outrider::quant {
namespace {

// Device memory that holds one tensor after another, since a mixture has tens of thousands.
class Staging {
 public:
  explicit Staging(Device& device) : device_(device) {}

  void* Reserve(size_t bytes) {
    if (memory_.Size() < bytes) {
      memory_ = {};
      memory_ = DeviceArray<std::byte>(device_, bytes);
    }
    return memory_.Data();
  }

  PackedInts Hold(const StoredTensor& tensor, PackedInts packing) {
    packing.words = static_cast<const uint32_t*>(Upload(tensor));
    return packing;
  }

  Floats Hold(const StoredTensor& tensor, const Strides& strides) {
    return {tensor.dummy ? nullptr : Upload(tensor), tensor.type, strides,
            tensor.dummy.value_or(DummyValues())};
  }

 private:
  const void* Upload(const StoredTensor& tensor) {
    device_.Upload(Reserve(tensor.bytes.size()), tensor.bytes.data(), tensor.bytes.size());
    return memory_.Data();
  }

  Device& device_;
  DeviceArray<std::byte> memory_;
};

// Floats go to the device a part at a time, since a drafter's are loaded once the KV pool is there.
std::vector<Module> Slices(const Module& module) {
  constexpr int kSliceWeights = 32 << 20;
  if (module.packed) return {module};
  const auto inputs = static_cast<int>(module.weights.shape[1]);
  const int step = CeilDiv(kSliceWeights / kLeastScaleRun, inputs) * kLeastScaleRun;
  std::vector<Module> slices;
  for (int first = 0; first < module.outputs; first += step) {
    Module& slice = slices.emplace_back(module);
    slice.outputs = std::min(step, module.outputs - first);
    slice.weights = module.weights.Part({first, slice.outputs}, {0, inputs});
  }
  return slices;
}

class SourceMaker {
 public:
  SourceMaker(Device& device, Backend& backend)
      : backend_(backend), weights_(device), scales_(device), zeros_(device) {}

  // Queues what `source` needs of the module. It is valid until the next call.
  void Fill(const Module& module, Source& source) {
    if (const std::optional<Module::Packed>& packed = module.packed) {
      // FP4 has so many that the device checks them.
      if (!IsFp4(source.grouping.coding)) RequireFinite(packed->scales, source.decoded_type);
      source.global_scale = packed->global_scale;
      source.codes = weights_.Hold(packed->codes, packed->code_packing);
      source.scales = scales_.Hold(packed->scales, packed->scale_strides);
      if (packed->zeros) source.zeros = zeros_.Hold(*packed->zeros, packed->zero_packing);
      return;
    }
    source.weights = weights_.Hold(module.weights, Strides{module.weights.shape[1], 1});
    source.fitted = static_cast<GroupScale*>(
        scales_.Reserve(sizeof(GroupScale) * module.outputs * source.Groups()));
    Source whole_rows = source;
    whole_rows.inputs = static_cast<int>(module.weights.shape[1]);
    backend_.Fit(whole_rows);
    source.weights.first = module.first_input;
  }

 private:
  Backend& backend_;
  Staging weights_;
  Staging scales_;
  Staging zeros_;
};

}  // namespace

void PackModules(Device& device, Backend& backend, std::span<const Module> modules, int inputs,
                 int matrices, const int32_t* orders, QuantizedLinear& linear) {
  SourceMaker maker(device, backend);
  std::vector<uint8_t> not_finite(modules.size());
  const DeviceArray<uint8_t> device_not_finite(device, not_finite.size());
  const size_t each = modules.size() / matrices;
  int first_output = 0;
  for (size_t index = 0; index < modules.size(); ++index) {
    const auto matrix = static_cast<int>(index / each);
    if (index % each == 0) first_output = 0;
    for (const Module& slice : Slices(modules[index])) {
      Source source = {.grouping = *slice.grouping,
                       .outputs = slice.outputs,
                       .inputs = inputs,
                       .not_finite = device_not_finite.Data() + index,
                       .decoded_type = device.ActivationType(),
                       .order = orders != nullptr ? orders + ptrdiff_t{matrix} * inputs : nullptr};
      maker.Fill(slice, source);
      linear.Store(source, matrix, first_output);
      first_output += slice.outputs;
    }
  }
  device_not_finite.Download(not_finite);
  device.Wait();
  for (size_t index = 0; index < modules.size(); ++index) {
    if (not_finite[index] == 0) continue;
    const Module& module = modules[index];
    if (module.packed && IsFp4(module.grouping->coding)) {
      throw Error("tensor " + module.packed->scales.name + " gives weights that are not finite" +
                  (device.ActivationType() == DType::kFloat16 ? " in float16: try --dtype bfloat16"
                                                              : ", so its checkpoint is damaged"));
    }
    if (module.packed)
      throw Error("tensor " + module.packed->codes.name +
                  " holds NaN, so its checkpoint is damaged");
    RequireFinite(module.weights, device.ActivationType());
  }
}

}  // namespace outrider::quant
