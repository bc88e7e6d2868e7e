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

// A module's outputs, inputs or groups: how many are stored, and which of them are wanted.
struct Axis {
  Axis(int count, const Cut& cut) : stored(cut.Stored(count)), wanted{cut.before, count} {}

  // Counted in words or in groups, each of `size`.
  Axis In(int size) const {
    const int first = wanted.first / size;
    const int end = CeilDiv(wanted.first + wanted.count, size);
    return {end - first, {first, CeilDiv(stored, size) - end}};
  }

  int stored;
  IndexRange wanted;
};

class ModuleReader {
 public:
  ModuleReader(const WeightRequest& request, const WeightModule& module, const Scheme& scheme)
      : checkpoint_(request.checkpoint),
        name_(module.name),
        scheme_(scheme),
        outputs_(module.outputs, module.output_cut),
        inputs_(request.stack.inputs, request.stack.input_cut),
        groups_(inputs_.In(scheme.grouping.size)),
        bits_(BitsOf(scheme.grouping.coding)) {}

  Module Read() const {
    RefuseOtherTensors(checkpoint_, name_, TensorsOf(scheme_.packing));
    const bool compressed = scheme_.packing == Packing::kCompressedWords ||
                            scheme_.packing == Packing::kCompressedBytes;
    return {.outputs = outputs_.wanted.count,
            .grouping = scheme_.grouping,
            .packed = compressed ? ReadCompressed() : ReadAwqOrGptq(),
            .order = ReadOrder(name_ + (compressed ? ".weight_g_idx" : ".g_idx"))};
  }

 private:
  Axis Words(const Axis& axis) const { return axis.In(32 / bits_); }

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

  StoredTensor IntegerMatrix(const std::string& name, DType type, const Axis& rows,
                             const Axis& columns) const {
    return Integers(name, type, {rows.stored, columns.stored}).Part(rows.wanted, columns.wanted);
  }

  StoredTensor FloatMatrix(const std::string& name, const Axis& rows, const Axis& columns) const {
    return checkpoint_.GetFloats(name, {rows.stored, columns.stored})
        .Part(rows.wanted, columns.wanted);
  }

  Module::Packed ReadAwqOrGptq() const {
    const bool is_awq = scheme_.packing == Packing::kAwq;
    const PackedInts by_output = {.bits = bits_,
                                  .packs = is_awq ? Packs::kOutputsEvensFirst : Packs::kOutputs,
                                  .strides = {1, Words(outputs_).wanted.count}};
    const Strides across_outputs = {1, outputs_.wanted.count};
    Module::Packed packed = {
        .codes = IntegerMatrix(name_ + ".qweight", DType::kInt32, is_awq ? inputs_ : Words(inputs_),
                               is_awq ? Words(outputs_) : outputs_),
        .scales = FloatMatrix(name_ + ".scales", groups_, outputs_),
        .zeros = IntegerMatrix(name_ + ".qzeros", DType::kInt32, groups_, Words(outputs_)),
        .code_packing = is_awq ? by_output : PackedInts{.bits = bits_, .strides = across_outputs},
        .scale_strides = across_outputs,
        .zero_packing = by_output};
    // The first version stores each zero point less one. GPTQModel subtracts from the whole word,
    // so that a zero point of 0 borrows from the next.
    if (scheme_.packing == Packing::kGptq)
      packed.zero_packing.addend = bits_ == 4 ? 0x11111111 : 0x01010101;
    return packed;
  }

  Module::Packed ReadCompressed() const {
    const bool in_bytes = scheme_.packing == Packing::kCompressedBytes;
    const Strides across_groups = {groups_.wanted.count, 1};
    Module::Packed packed = {
        .codes = in_bytes ? IntegerMatrix(name_ + ".weight", DType::kInt8, outputs_, inputs_)
                          : IntegerMatrix(name_ + ".weight_packed", DType::kInt32, outputs_,
                                          Words(inputs_)),
        .scales = ReadCompressedScales(),
        // Bytes are two's complement, where words are offset.
        .code_packing = {.bits = bits_,
                         .strides = {Words(inputs_).wanted.count, 1},
                         .flip = in_bytes ? 0x80808080 : 0},
        .scale_strides = scheme_.one_scale ? Strides{} : across_groups,
        .zero_packing = {.bits = bits_, .packs = Packs::kOutputs, .strides = across_groups}};
    CheckDeclaredShape();
    const std::string zeros = name_ + ".weight_zero_point";
    if (scheme_.has_zeros) {
      if (checkpoint_.Get(zeros).type == DType::kInt8) {
        throw Error(
            fmt::format("tensor {} holds unpacked zero points, which are not supported: save the "
                        "model with a newer compressed-tensors",
                        zeros));
      }
      packed.zeros = IntegerMatrix(zeros, DType::kInt32, Words(outputs_), groups_);
    } else if (checkpoint_.Has(zeros)) {
      RequireAllZero(checkpoint_.Get(zeros));
    }
    return packed;
  }

  // Packed words do not tell how many inputs the last one holds.
  void CheckDeclaredShape() const {
    const std::string name = name_ + ".weight_shape";
    if (!checkpoint_.Has(name)) return;
    const bool narrow = checkpoint_.Get(name).type == DType::kInt32;
    const StoredTensor tensor = Integers(name, narrow ? DType::kInt32 : DType::kInt64, {2});
    const size_t width = SizeOf(tensor.type);
    Shape shape(2);
    for (size_t i = 0; i < 2; ++i) std::memcpy(&shape[i], &tensor.bytes[i * width], width);
    if (shape == Shape{outputs_.stored, inputs_.stored}) return;
    throw Error(fmt::format("tensor {} says [{}], but config.json implies [{}, {}]", name,
                            fmt::join(shape, ", "), outputs_.stored, inputs_.stored));
  }

  StoredTensor ReadCompressedScales() const {
    const std::string name = name_ + ".weight_scale";
    // Older versions leave out extents of 1.
    const Shape stored = checkpoint_.Get(name).shape;
    if (scheme_.one_scale) return checkpoint_.GetFloats(name, Shape(stored.size(), 1));
    if (groups_.stored > 1 || stored.size() != 1) return FloatMatrix(name, outputs_, groups_);
    return checkpoint_.GetFloats(name, {outputs_.stored}).Part(outputs_.wanted, groups_.wanted);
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
    const bool required = scheme_.scattered && groups_.stored > 1;
    if (!required && !checkpoint_.Has(name)) return {};
    const int inputs = inputs_.stored;
    std::vector<int32_t> groups(inputs);
    std::memcpy(groups.data(), Integers(name, DType::kInt32, {inputs}).bytes.data(),
                inputs * sizeof(int32_t));
    // How compressed-tensors marks an order that was never set.
    if (std::ranges::count(groups, -1) == inputs) return {};
    std::vector<int32_t> order(inputs);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int32_t input) { return groups[input]; });
    for (int place = 0; place < inputs; ++place) {
      if (groups[order[place]] == place / scheme_.grouping.size) continue;
      throw Error(
          fmt::format("tensor {} does not give each of the {} groups its share of the inputs", name,
                      groups_.stored));
    }
    if (std::ranges::is_sorted(order)) return {};
    if (inputs_.wanted.count == inputs) return order;
    throw Error(fmt::format(
        "tensor {} reorders its inputs, which on several ranks config.json must say: set desc_act "
        "or actorder there",
        name));
  }

  const Checkpoint& checkpoint_;
  const std::string& name_;
  const Scheme& scheme_;
  Axis outputs_;
  Axis inputs_;
  Axis groups_;
  int bits_;
};

}  // namespace

Module ReadFloatModule(const WeightRequest& request, const WeightModule& module,
                       const std::optional<Grouping>& grouping) {
  RefuseOtherTensors(request.checkpoint, module.name, {"weight"});
  return FloatModule(request, module, grouping);
}

Module ReadStoredModule(const StoredFormat& format, const WeightRequest& request,
                        const WeightModule& module) {
  const Checkpoint& checkpoint = request.checkpoint;
  const std::optional<Scheme> scheme = format.SchemeOf(module.name);
  const std::string weight = module.name + ".weight";
  const bool holds_floats = checkpoint.Has(weight) && checkpoint.Get(weight).type != DType::kInt8;
  if (!scheme || holds_floats) return ReadFloatModule(request, module, std::nullopt);
  if (checkpoint.Names().empty()) return FloatModule(request, module, scheme->grouping);
  return ModuleReader(request, module, *scheme).Read();
}

}  // namespace outrider::quant
