#include "stored/module_tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "outrider/error.h"

namespace outrider::quant {

void RefuseOtherTensors(const Checkpoint& checkpoint, const std::string& module,
                        const std::vector<std::string_view>& known) {
  // AutoFP8 calls a key's or a value's scale output_scale.
  constexpr std::string_view kOfTheModel[] = {"bias", "q_scale", "k_scale", "v_scale",
                                              "output_scale"};
  const std::string prefix = module + ".";
  for (const std::string& name : checkpoint.NamesUnder(prefix)) {
    const std::string_view part = std::string_view(name).substr(prefix.size());
    if (std::ranges::count(kOfTheModel, part) + std::ranges::count(known, part) > 0) continue;
    throw Error(fmt::format("tensor {} is not supported in a module that is stored as {}", name,
                            fmt::join(known, ", ")));
  }
}

Axis Axis::In(int size) const {
  const int first = wanted.first / size;
  const int end = CeilDiv(wanted.first + wanted.count, size);
  return {end - first, {first, CeilDiv(stored, size) - end}};
}

ModuleTensors::ModuleTensors(const WeightRequest& request, const WeightModule& module,
                             const Scheme& layout)
    : checkpoint(request.checkpoint),
      name(module.name),
      scheme(layout),
      outputs(module.outputs, module.output_cut),
      inputs(request.stack.inputs, request.stack.input_cut),
      groups(inputs.In(layout.grouping.size)) {}

std::string ModuleTensors::Name(std::string_view ending) const {
  return fmt::format("{}.{}", name, ending);
}

StoredTensor ModuleTensors::Whole(std::string_view ending, DType type, const Extents& shape) const {
  StoredTensor tensor = Get(ending);
  if (tensor.type != type) {
    throw Error(fmt::format(
        "tensor {} must be of type {}", tensor.name,
        type == DType::kFloat8
            ? "float8_e4m3fn: E5M2 and the fnuz types are not supported"
            : fmt::format("{}int{}", type == DType::kUInt8 ? "u" : "", 8 * SizeOf(type))));
  }
  if (tensor.shape != shape) {
    throw Error(fmt::format("tensor {} has the shape [{}], but config.json implies [{}]",
                            tensor.name, fmt::join(tensor.shape, ", "), fmt::join(shape, ", ")));
  }
  return tensor;
}

StoredTensor ModuleTensors::Codes(std::string_view ending, DType type, const Axis& rows,
                                  const Axis& columns) const {
  return Whole(ending, type, {rows.stored, columns.stored}).Part(rows.wanted, columns.wanted);
}

StoredTensor ModuleTensors::Scales(std::string_view ending, const Axis& rows,
                                   const Axis& columns) const {
  return checkpoint.GetFloats(Name(ending), {rows.stored, columns.stored})
      .Part(rows.wanted, columns.wanted);
}

std::vector<int32_t> ModuleTensors::Order(std::string_view ending) const {
  const bool required = scheme.scattered && groups.stored > 1;
  if (!required && !Has(ending)) return {};
  const int count = inputs.stored;
  std::vector<int32_t> group_of(count);
  std::memcpy(group_of.data(), Whole(ending, DType::kInt32, {count}).bytes.data(),
              count * sizeof(int32_t));
  // How compressed-tensors marks an order that was never set.
  if (std::ranges::count(group_of, -1) == count) return {};
  std::vector<int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t input) { return group_of[input]; });
  for (int place = 0; place < count; ++place) {
    if (group_of[order[place]] == place / scheme.grouping.size) continue;
    throw Error(fmt::format("tensor {} does not give each of the {} groups its share of the inputs",
                            Name(ending), groups.stored));
  }
  if (std::ranges::is_sorted(order)) return {};
  if (inputs.wanted.count == count) return order;
  throw Error(fmt::format(
      "tensor {} reorders its inputs, which on several ranks config.json must say: set desc_act "
      "or actorder there",
      Name(ending)));
}

void ModuleTensors::RequireNoZeroPoints() const {
  if (!Has("weight_zero_point")) return;
  const StoredTensor zeros = Get("weight_zero_point");
  const uint8_t packed_zeros = Bits() == 4 ? 0x88 : 0x80;
  const auto zero = static_cast<std::byte>(zeros.type == DType::kInt32 ? packed_zeros : 0);
  if (std::ranges::all_of(zeros.bytes, [&](std::byte one) { return one == zero; })) return;
  throw Error(fmt::format("tensor {} is not all zero, but config.json says symmetric", zeros.name));
}

}  // namespace outrider::quant
