#include "stored/fp8.h"

#include <fmt/format.h>

#include <memory>

#include "kernel_parts/stored_floats.h"
#include "outrider/error.h"

namespace outrider::quant {
namespace {

// Older files keep E8M0 as plain bytes.
bool HoldsExponents(const StoredTensor& scales) {
  return scales.type == DType::kExponent8 || scales.type == DType::kUInt8;
}

float StoredScaleAt(const StoredTensor& scales, int64_t index) {
  if (!HoldsExponents(scales)) return FloatAt(scales, index);
  return FromE8m0(std::to_integer<uint8_t>(scales.bytes[index]));
}

// Libraries add and leave out extents of 1 as it suits them.
Extents Squeezed(Extents shape) {
  std::erase(shape, 1);
  return shape;
}

// A float32 scale for each wanted output and group, so that blocks need not line up with a rank's
// share, or with the modules of a stack.
StoredTensor SpreadScales(const ModuleTensors& tensors, std::string_view ending) {
  StoredTensor stored = tensors.Get(ending);
  if (!HoldsExponents(stored)) stored = tensors.checkpoint.GetFloats(stored.name, stored.shape);
  const Axis& outputs = tensors.outputs;
  const Axis& groups = tensors.groups;
  // Configs of whole rows need not tell whether the rows share their scale.
  const bool one_scale = tensors.scheme.grouping.size == kWholeRow && stored.Elements() == 1;
  const int block = one_scale ? outputs.stored : tensors.scheme.block_outputs;
  const Extents blocks = {CeilDiv(outputs.stored, block), groups.stored};
  if (Squeezed(stored.shape) != Squeezed(blocks)) {
    throw Error(fmt::format("tensor {} has the shape [{}], but config.json implies [{}]",
                            stored.name, fmt::join(stored.shape, ", "), fmt::join(blocks, ", ")));
  }

  const auto scales = std::make_shared<std::vector<float>>();
  scales->reserve(static_cast<size_t>(outputs.wanted.count) * groups.wanted.count);
  for (int output = 0; output < outputs.wanted.count; ++output) {
    const int64_t row = (outputs.wanted.first + output) / block;
    for (int group = 0; group < groups.wanted.count; ++group) {
      scales->push_back(StoredScaleAt(stored, row * groups.stored + groups.wanted.first + group));
    }
  }
  const auto bytes = std::as_bytes(std::span(*scales));
  return {.name = stored.name,
          .shape = {outputs.wanted.count, groups.wanted.count},
          .bytes = bytes,
          .copy = {scales, bytes.data()}};
}

}  // namespace

Scheme Fp8Scheme(bool fp8_activations, std::pair<int, int> block) {
  return {.packing = Scheme::Packing::kFp8,
          .grouping = {Coding::kFp8, block.second, fp8_activations},
          .block_outputs = block.first};
}

Rules Fp8Rules(const Setting& config) {
  config["fmt"].Choice({"e4m3", "float8_e4m3fn"}, "e4m3");
  config["activation_scheme"].Choice({"dynamic", "static"}, "dynamic");
  Rules rules;
  for (const char* key : {"modules_to_not_convert", "ignored_layers"}) {
    for (const std::string& entry : config[key].Texts()) rules.push_back({MatchListed(entry)});
  }
  const Setting block = config["weight_block_size"];
  rules.push_back(
      {MatchesAll, block.IsSet() ? Fp8Scheme(true, block.BlockSize()) : Fp8Scheme(true)});
  return rules;
}

Module ReadFp8Module(const ModuleTensors& tensors) {
  // It multiplies, despite its name.
  const std::string_view scale =
      tensors.Has("weight_scale_inv") ? "weight_scale_inv" : "weight_scale";
  const StoredTensor codes =
      tensors.Codes("weight", DType::kFloat8, tensors.outputs, tensors.inputs);
  std::vector<std::string_view> known = {"weight", scale, "weight_zero_point"};
  // Inputs get their scales as they come. Reading these keeps a line for each out of the log.
  for (const std::string_view ending : {"input_scale", "input_zero_point", "activation_scale"}) {
    known.push_back(ending);
    if (tensors.Has(ending)) tensors.Get(ending);
  }
  RefuseOtherTensors(tensors.checkpoint, tensors.name, known);
  tensors.RequireNoZeroPoints();
  const int size = tensors.scheme.grouping.size;
  if (size != kWholeRow && tensors.inputs.wanted.first % size != 0) {
    throw Error(fmt::format("tensor {} is FP8, but config.json lists its module as unquantized",
                            codes.name));
  }
  return {
      .outputs = tensors.outputs.wanted.count,
      .grouping = tensors.scheme.grouping,
      .packed = Module::Packed{
          .codes = codes,
          .scales = SpreadScales(tensors, scale),
          .code_packing = {.bits = 8, .strides = {tensors.Words(tensors.inputs).wanted.count, 1}},
          .scale_strides = {tensors.groups.wanted.count, 1}}};
}

}  // namespace outrider::quant
