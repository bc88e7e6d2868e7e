#include "stored_module.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "outrider/error.h"

namespace outrider::quant {
namespace {

using Packing = Scheme::Packing;
using Packs = PackedInts::Packs;
using Shape = std::vector<int64_t>;

// Any other tensor of the module may change what its weights mean, so none is passed over. The
// model reads the bias.
void RefuseOtherTensors(const Checkpoint& checkpoint, const std::string& module,
                        const std::vector<std::string_view>& known) {
  const std::string prefix = module + ".";
  for (const std::string& name : checkpoint.Names()) {
    if (!name.starts_with(prefix)) continue;
    const std::string_view part = std::string_view(name).substr(prefix.size());
    if (part == "bias" || std::ranges::count(known, part) > 0) continue;
    throw Error(fmt::format("tensor {} is not supported in a module that is stored as {}", name,
                            fmt::join(known, ", ")));
  }
}

std::vector<std::string_view> TensorsOf(Packing packing) {
  if (packing == Packing::kCompressedWords) {
    return {"weight_packed", "weight_shape", "weight_scale", "weight_zero_point", "weight_g_idx"};
  }
  if (packing == Packing::kCompressedBytes) {
    return {"weight", "weight_scale", "weight_zero_point", "weight_g_idx"};
  }
  return {"qweight", "scales", "qzeros", "g_idx"};
}

class ModuleReader {
 public:
  ModuleReader(const Checkpoint& checkpoint, const WeightModule& module, int inputs,
               const Scheme& scheme)
      : checkpoint_(checkpoint),
        name_(module.name),
        scheme_(scheme),
        outputs_(module.outputs),
        inputs_(inputs),
        groups_(CeilDiv(inputs, scheme.grouping.size)),
        bits_(BitsOf(scheme.grouping.coding)) {}

  Module Read() const {
    RefuseOtherTensors(checkpoint_, name_, TensorsOf(scheme_.packing));
    const bool compressed = scheme_.packing == Packing::kCompressedWords ||
                            scheme_.packing == Packing::kCompressedBytes;
    return {.outputs = outputs_,
            .grouping = scheme_.grouping,
            .packed = compressed ? ReadCompressed() : ReadAwqOrGptq(),
            .order = ReadOrder(name_ + (compressed ? ".weight_g_idx" : ".g_idx"))};
  }

 private:
  int Words(int count) const { return CeilDiv(count, 32 / bits_); }

  StoredTensor Integers(const std::string& name, DType type, const Shape& shape) const {
    StoredTensor tensor = checkpoint_.Get(name);
    if (tensor.type != type)
      throw Error(fmt::format("tensor {} must be of type int{}", name, 8 * SizeOf(type)));
    if (tensor.shape != shape) {
      throw Error(fmt::format("tensor {} has the shape [{}], but config.json implies [{}]", name,
                              fmt::join(tensor.shape, ", "), fmt::join(shape, ", ")));
    }
    return tensor;
  }

  Module::Packed ReadAwqOrGptq() const {
    const bool is_awq = scheme_.packing == Packing::kAwq;
    const PackedInts by_output = {.bits = bits_,
                                  .packs = is_awq ? Packs::kOutputsEvensFirst : Packs::kOutputs,
                                  .strides = {1, Words(outputs_)}};
    Module::Packed packed = {
        .codes =
            Integers(name_ + ".qweight", DType::kInt32,
                     is_awq ? Shape{inputs_, Words(outputs_)} : Shape{Words(inputs_), outputs_}),
        .scales = checkpoint_.GetFloats(name_ + ".scales", {groups_, outputs_}),
        .zeros = Integers(name_ + ".qzeros", DType::kInt32, {groups_, Words(outputs_)}),
        .code_packing = is_awq ? by_output : PackedInts{.bits = bits_, .strides = {1, outputs_}},
        .scale_strides = {1, outputs_},
        .zero_packing = by_output};
    // The first version stores each zero point less one. GPTQModel subtracts from the whole word,
    // so that a zero point of 0 borrows from the next.
    if (scheme_.packing == Packing::kGptq)
      packed.zero_packing.addend = bits_ == 4 ? 0x11111111 : 0x01010101;
    return packed;
  }

  Module::Packed ReadCompressed() const {
    const bool in_bytes = scheme_.packing == Packing::kCompressedBytes;
    Module::Packed packed = {
        .codes = in_bytes ? Integers(name_ + ".weight", DType::kInt8, {outputs_, inputs_})
                          : Integers(name_ + ".weight_packed", DType::kInt32,
                                     {outputs_, Words(inputs_)}),
        .scales = ReadCompressedScales(),
        // Bytes are two's complement, where words are offset.
        .code_packing = {.bits = bits_,
                         .strides = {Words(inputs_), 1},
                         .flip = in_bytes ? 0x80808080 : 0},
        .scale_strides = scheme_.one_scale ? Strides{} : Strides{groups_, 1},
        .zero_packing = {.bits = bits_, .packs = Packs::kOutputs, .strides = {groups_, 1}}};
    const std::string zeros = name_ + ".weight_zero_point";
    if (scheme_.has_zeros) {
      if (checkpoint_.Get(zeros).type == DType::kInt8) {
        throw Error(
            fmt::format("tensor {} holds unpacked zero points, which are not supported: save the "
                        "model with a newer compressed-tensors",
                        zeros));
      }
      packed.zeros = Integers(zeros, DType::kInt32, {Words(outputs_), groups_});
    } else if (checkpoint_.Has(zeros)) {
      RequireAllZero(checkpoint_.Get(zeros));
    }
    return packed;
  }

  StoredTensor ReadCompressedScales() const {
    const std::string name = name_ + ".weight_scale";
    // Older versions leave out extents of 1.
    const Shape stored = checkpoint_.Get(name).shape;
    if (scheme_.one_scale) return checkpoint_.GetFloats(name, Shape(stored.size(), 1));
    return checkpoint_.GetFloats(
        name, groups_ == 1 && stored.size() == 1 ? Shape{outputs_} : Shape{outputs_, groups_});
  }

  // Older versions save the zero points of symmetric weights too.
  void RequireAllZero(const StoredTensor& zeros) const {
    const uint8_t packed_zeros = bits_ == 4 ? 0x88 : 0x80;
    const auto zero = static_cast<std::byte>(zeros.type == DType::kInt32 ? packed_zeros : 0);
    if (std::ranges::all_of(zeros.bytes, [&](std::byte one) { return one == zero; })) return;
    throw Error(
        fmt::format("tensor {} is not all zero, but config.json says symmetric", zeros.name));
  }

  // From the group of each input.
  std::vector<int32_t> ReadOrder(const std::string& name) const {
    const bool required = scheme_.scattered && groups_ > 1;
    if (!required && !checkpoint_.Has(name)) return {};
    std::vector<int32_t> groups(inputs_);
    std::memcpy(groups.data(), Integers(name, DType::kInt32, {inputs_}).bytes.data(),
                inputs_ * sizeof(int32_t));
    // How compressed-tensors marks an order that was never set.
    if (std::ranges::count(groups, -1) == inputs_) return {};
    std::vector<int32_t> order(inputs_);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int32_t input) { return groups[input]; });
    for (int place = 0; place < inputs_; ++place) {
      if (groups[order[place]] == place / scheme_.grouping.size) continue;
      throw Error(fmt::format(
          "tensor {} does not give each of the {} groups its share of the inputs", name, groups_));
    }
    if (std::ranges::is_sorted(order)) order.clear();
    return order;
  }

  const Checkpoint& checkpoint_;
  const std::string& name_;
  const Scheme& scheme_;
  int outputs_;
  int inputs_;
  int groups_;
  int bits_;
};

}  // namespace

Module ReadStoredModule(const StoredFormat& format, const Checkpoint& checkpoint,
                        const WeightModule& module, int inputs) {
  const std::optional<Scheme> scheme = format.SchemeOf(module.name);
  const std::string weight = module.name + ".weight";
  const bool holds_floats = checkpoint.Has(weight) && checkpoint.Get(weight).type != DType::kInt8;
  if (!scheme || holds_floats) {
    RefuseOtherTensors(checkpoint, module.name, {"weight"});
    return FloatModule(checkpoint, module, inputs, std::nullopt);
  }
  if (checkpoint.Names().empty()) return FloatModule(checkpoint, module, inputs, scheme->grouping);
  return ModuleReader(checkpoint, module, inputs, *scheme).Read();
}

}  // namespace outrider::quant
