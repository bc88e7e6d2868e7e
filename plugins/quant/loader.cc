#include "loader.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "cpu_product.h"
#include "cuda_layout.h"
#include "kernel_parts/stored_floats.h"
#include "outrider/operations.h"

namespace outrider::quant {
namespace {

// Parts that each write their own columns.
class SideBySide final : public Linear {
 public:
  void Add(std::unique_ptr<Linear> part, int outputs) {
    parts_.emplace_back(std::move(part), outputs);
  }

  void Apply(const Matrix& in, const Matrix& out) override {
    int first = 0;
    for (const auto& [part, outputs] : parts_) {
      part->Apply(in, out.Columns(first, outputs));
      first += outputs;
    }
  }

 private:
  std::vector<std::pair<std::unique_ptr<Linear>, int>> parts_;
};

// A matrix whose inputs were sorted by group, behind the same sorting of its input.
class Reordered final : public Linear {
 public:
  Reordered(Backend& backend, DeviceArray<int32_t> order, const Matrix& scratch,
            std::unique_ptr<Linear> sorted)
      : backend_(backend),
        order_(std::move(order)),
        scratch_(scratch),
        sorted_(std::move(sorted)) {}

  void Apply(const Matrix& in, const Matrix& out) override {
    if (in.type != scratch_.type || in.columns != scratch_.columns || in.rows > scratch_.rows) {
      throw Error("a quantized Linear's input has the wrong type or shape");
    }
    const Matrix reordered = scratch_.Rows(0, in.rows);
    backend_.Reorder(in, order_.Data(), reordered);
    sorted_->Apply(reordered, out);
  }

 private:
  Backend& backend_;
  DeviceArray<int32_t> order_;
  Matrix scratch_;
  std::unique_ptr<Linear> sorted_;
};

int WidestInput(const QuantizerDescribeContext& context) {
  return std::ranges::max(context.stacks, {}, &WeightStack::inputs).inputs;
}

std::unique_ptr<Backend> MakeBackend(const QuantizerContext& context) {
#ifdef OUTRIDER_HAS_CUDA
  if (context.device_kind == DeviceKind::kCuda) return MakeCudaBackend(context);
#endif
  return MakeCpuBackend(context);
}

size_t WeightBytes(const QuantizerDescribeContext& context, const std::optional<Grouping>& grouping,
                   int outputs, int inputs) {
  if (!grouping) return context.dense_weight_bytes * outputs * inputs;
  const MatrixFormat format(*grouping, outputs, inputs);
  return context.device_kind == DeviceKind::kCuda ? CudaLayout{format}.Bytes()
                                                  : CpuLayout{format}.Words() * sizeof(uint32_t);
}

// Holds tensors on the device while they are packed.
class Uploads {
 public:
  explicit Uploads(Device& device) : device_(device) {}

  const void* Add(const StoredTensor& tensor) {
    DeviceArray<std::byte>& copy = copies_.emplace_back(device_, tensor.bytes.size());
    copy.Upload(tensor.bytes);
    return copy.Data();
  }

  PackedInts Add(const StoredTensor& tensor, PackedInts packing) {
    packing.words = static_cast<const uint32_t*>(Add(tensor));
    return packing;
  }

  Floats Add(const StoredTensor& tensor, const Strides& strides) {
    return {tensor.dummy ? nullptr : Add(tensor), tensor.type, strides,
            tensor.dummy.value_or(DummyValues())};
  }

 private:
  Device& device_;
  std::vector<DeviceArray<std::byte>> copies_;
};

// Floats go to the device a part at a time, since a drafter's are loaded once the KV pool is there.
std::vector<Module> Slices(const Module& module) {
  constexpr int kSliceWeights = 32 << 20;
  if (module.packed) return {module};
  const auto inputs = static_cast<int>(module.weights.shape[1]);
  const int step = CeilDiv(kSliceWeights, inputs);
  std::vector<Module> slices;
  for (int first = 0; first < module.outputs; first += step) {
    Module& slice = slices.emplace_back(module);
    slice.outputs = std::min(step, module.outputs - first);
    slice.weights = module.weights.Part({first, slice.outputs}, {0, inputs});
  }
  return slices;
}

}  // namespace

QuantizerNeeds Loader::Needs(const QuantizerDescribeContext& context, const GroupingOf& grouping_of,
                             bool reorders) {
  const bool on_gpu = context.device_kind == DeviceKind::kCuda;
  MemoryNeeds memory = {.workspace_bytes = on_gpu ? ScratchBytes(context) : 0};
  int input_step = 8;
  for (const WeightStack& stack : context.stacks) {
    for (const WeightModule& module : stack.modules) {
      const std::optional<Grouping> grouping = grouping_of(module);
      memory.weight_bytes += WeightBytes(context, grouping, module.outputs, stack.inputs) +
                             (reorders ? stack.inputs * sizeof(int32_t) : 0);
      if (grouping && grouping->size != kWholeRow)
        input_step = std::lcm(input_step, grouping->size);
    }
  }
  if (!reorders) return {memory, input_step};
  memory.workspace_bytes += DeviceMatrix::Bytes(on_gpu ? DType::kFloat16 : DType::kFloat32,
                                                context.use.max_rows, WidestInput(context));
  // Any cut would leave each group with a few of its inputs.
  return {memory, 0};
}

Loader::Loader(const QuantizerContext& context)
    : device_(context.device),
      use_(context.use),
      widest_input_(WidestInput(context)),
      backend_(MakeBackend(context)) {}

std::unique_ptr<Linear> Loader::Load(std::span<const Module> modules, int inputs) {
  const auto is_alike = [&](const Module& module) {
    return module.grouping == modules[0].grouping && module.order == modules[0].order;
  };
  if (std::ranges::all_of(modules, is_alike)) return LoadAlike(modules, inputs);
  auto stack = std::make_unique<SideBySide>();
  for (const Module& module : modules) stack->Add(LoadAlike({&module, 1}, inputs), module.outputs);
  return stack;
}

std::unique_ptr<Linear> Loader::LoadAlike(std::span<const Module> modules, int inputs) {
  const Module& first = modules.front();
  if (!first.grouping) {
    std::vector<StoredTensor> parts;
    for (const Module& module : modules) parts.push_back(module.weights);
    return device_.Ops().LoadMatrix(parts, use_);
  }
  if (inputs % 8 != 0)
    throw Error("a quantized matrix needs a multiple of 8 inputs, not " + std::to_string(inputs));

  int outputs = 0;
  for (const Module& module : modules) outputs += module.outputs;
  std::unique_ptr<QuantizedLinear> linear =
      backend_->MakeLinear({*first.grouping, outputs, inputs});
  DeviceArray<int32_t> order(device_, first.order.size());
  if (!first.order.empty()) order.Upload(first.order);
  int first_output = 0;
  for (const Module& module : modules) {
    for (const Module& slice : Slices(module)) {
      Store(slice, inputs, order.Data(), *linear, first_output);
      first_output += slice.outputs;
    }
  }
  linear->Finish();
  if (first.order.empty()) return linear;

  if (reordered_.View().data == nullptr) {
    reordered_ = DeviceMatrix(device_, device_.ActivationType(), use_.max_rows, widest_input_);
  }
  return std::make_unique<Reordered>(*backend_, std::move(order),
                                     reordered_.View().Columns(0, inputs), std::move(linear));
}

void Loader::Store(const Module& module, int inputs, const int32_t* order, QuantizedLinear& linear,
                   int first_output) {
  Uploads uploads(device_);
  DeviceArray<GroupScale> fitted;
  const DeviceArray<uint8_t> device_not_finite(device_, 1);
  Source source = {.grouping = *module.grouping,
                   .outputs = module.outputs,
                   .inputs = inputs,
                   .not_finite = device_not_finite.Data(),
                   .decoded_type = device_.ActivationType(),
                   .order = order};
  if (const std::optional<Module::Packed>& packed = module.packed) {
    RequireFinite(packed->scales, source.decoded_type);
    source.codes = uploads.Add(packed->codes, packed->code_packing);
    source.scales = uploads.Add(packed->scales, packed->scale_strides);
    if (packed->zeros) source.zeros = uploads.Add(*packed->zeros, packed->zero_packing);
  } else {
    fitted =
        DeviceArray<GroupScale>(device_, static_cast<size_t>(module.outputs) * source.Groups());
    source.weights = uploads.Add(module.weights, Strides{module.weights.shape[1], 1});
    source.fitted = fitted.Data();
    Source whole_rows = source;
    whole_rows.inputs = static_cast<int>(module.weights.shape[1]);
    backend_->Fit(whole_rows);
    source.weights.first = module.first_input;
  }
  linear.Store(source, first_output);
  uint8_t not_finite = 0;
  device_not_finite.Download({&not_finite, 1});
  device_.Wait();
  if (not_finite == 0) return;
  if (!module.packed) return RequireFinite(module.weights, source.decoded_type);
  throw Error("tensor " + module.packed->codes.name + " holds NaN, so its checkpoint is damaged");
}

}  // namespace outrider::quant
