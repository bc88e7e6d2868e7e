#include "loader.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "cpu_product.h"
#include "cuda_layout.h"
#include "outrider/operations.h"
#include "packer.h"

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
  // The `out` of `reordering` has room for the most rows.
  Reordered(Backend& backend, DeviceArray<int32_t> orders, const Reordering& reordering,
            std::unique_ptr<Linear> sorted)
      : backend_(backend),
        orders_(std::move(orders)),
        reordering_(reordering),
        sorted_(std::move(sorted)) {}

  void Apply(const Matrix& in, const Matrix& out) override {
    const Matrix& scratch = reordering_.out;
    if (in.type != scratch.type || in.columns != scratch.columns || out.rows > scratch.rows ||
        (reordering_.pair_experts == nullptr && in.rows != out.rows)) {
      throw Error("a quantized Linear's input has the wrong type or shape");
    }
    const Matrix reordered = scratch.Rows(0, out.rows);
    backend_.Reorder({in, orders_.Data(), reordering_.pair_experts, reordered});
    sorted_->Apply(reordered, out);
  }

 private:
  Backend& backend_;
  DeviceArray<int32_t> orders_;
  Reordering reordering_;
  std::unique_ptr<Linear> sorted_;
};

size_t ReorderedBytes(const QuantizerDescribeContext& context) {
  const DType type = context.device_kind == DeviceKind::kCuda ? DType::kFloat16 : DType::kFloat32;
  size_t most = 0;
  for (const WeightStack& stack : context.stacks) {
    const int rows = context.use.max_rows * std::max(stack.choices, 1);
    most = std::max(most, DeviceMatrix::Bytes(type, rows, stack.inputs));
  }
  return most;
}

// That of each matrix in turn, or nothing if no module has one.
std::vector<int32_t> OrdersOf(std::span<const Module> modules, int inputs, int matrices) {
  const auto has_order = [](const Module& module) { return !module.order.empty(); };
  if (std::ranges::none_of(modules, has_order)) return {};
  std::vector<int32_t> orders;
  for (size_t index = 0; index < modules.size(); index += modules.size() / matrices) {
    const Module& module = modules[index];
    for (int i = 0; i < inputs; ++i) orders.push_back(has_order(module) ? module.order[i] : i);
  }
  return orders;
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
  if (!reorders) return {memory, input_step, /*loads_experts=*/true};
  memory.workspace_bytes += ReorderedBytes(context);
  // Any cut would leave each group with a few of its inputs.
  return {memory, 0, /*loads_experts=*/true};
}

Loader::Loader(const QuantizerContext& context)
    : device_(context.device),
      use_(context.use),
      reordered_bytes_(ReorderedBytes(context)),
      backend_(MakeBackend(context)) {}

std::unique_ptr<Linear> Loader::Load(const WeightRequest& request,
                                     std::span<const Module> modules) {
  const WeightStack& stack = request.stack;
  const size_t parts = modules.size() / std::max(stack.experts, 1);
  bool alike = true;
  for (size_t index = 0; index < modules.size(); ++index) {
    const Module& module = modules[index];
    if (module.grouping != modules[index % parts].grouping) {
      throw Error(fmt::format("{} is not stored as {} is, but a layer's experts must be alike",
                              stack.modules[index].name, stack.modules[index % parts].name));
    }
    const Module& first = modules[index - index % parts];
    alike &= module.grouping == first.grouping && module.order == first.order;
  }
  if (alike) return LoadAlike(modules, stack.inputs, request.routing);
  auto side_by_side = std::make_unique<SideBySide>();
  for (size_t part = 0; part < parts; ++part) {
    std::vector<Module> of_part;
    for (size_t index = part; index < modules.size(); index += parts)
      of_part.push_back(modules[index]);
    side_by_side->Add(LoadAlike(of_part, stack.inputs, request.routing), modules[part].outputs);
  }
  return side_by_side;
}

std::unique_ptr<Linear> Loader::LoadAlike(std::span<const Module> modules, int inputs,
                                          const ExpertRouting& routing) {
  const Module& first = modules.front();
  if (!first.grouping) {
    std::vector<StoredTensor> parts;
    for (const Module& module : modules) parts.push_back(module.weights);
    if (routing.experts > 0) return device_.Ops().LoadExperts(parts, routing);
    return device_.Ops().LoadMatrix(parts, use_);
  }
  if (inputs % 8 != 0)
    throw Error("a quantized matrix needs a multiple of 8 inputs, not " + std::to_string(inputs));

  MatrixFormat format(*first.grouping, 0, inputs);
  format.matrices = std::max(routing.experts, 1);
  format.runs_share_scales = std::ranges::all_of(modules, &Module::runs_share_scales);
  for (const Module& module : modules.first(modules.size() / format.matrices))
    format.outputs += module.outputs;
  std::unique_ptr<QuantizedLinear> linear = backend_->MakeLinear(format, routing);
  const std::vector<int32_t> orders = OrdersOf(modules, inputs, format.matrices);
  DeviceArray<int32_t> device_orders(device_, orders.size());
  if (!orders.empty()) device_orders.Upload(orders);
  PackModules(device_, *backend_, modules, inputs, format.matrices, device_orders.Data(), *linear);
  linear->Finish();
  if (orders.empty()) return linear;

  if (reordered_.Size() == 0) reordered_ = DeviceArray<std::byte>(device_, reordered_bytes_);
  const Matrix scratch = {reordered_.Data(), device_.ActivationType(),
                          use_.max_rows * std::max(routing.choices, 1), inputs, inputs};
  return std::make_unique<Reordered>(
      *backend_, std::move(device_orders),
      Reordering{.pair_experts = routing.pair_experts, .out = scratch}, std::move(linear));
}

}  // namespace outrider::quant
