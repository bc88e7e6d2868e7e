#include "stored/fp4.h"

#include <fmt/core.h>

#include <cmath>

#include "kernel_parts/stored_floats.h"
#include "outrider/error.h"

namespace outrider::quant {
namespace {

// The endings of a module's tensors. One that a format lacks is empty.
struct Fp4Names {
  std::string_view codes;
  std::string_view scales;
  std::string_view global_scale;
  std::string_view input_scale;
};

Fp4Names Fp4NamesOf(const Scheme& scheme) {
  if (scheme.packing == Scheme::Packing::kFp4Blocks) return {"weight_blocks", "weight_scales"};
  if (scheme.packing == Scheme::Packing::kModelOptFp4)
    return {"weight", "weight_scale", "weight_scale_2", "input_scale"};
  if (scheme.grouping == kMxFp4) return {"weight_packed", "weight_scale"};
  return {"weight_packed", "weight_scale", "weight_global_scale", "input_global_scale"};
}

// Two to a byte, the even input in the low half.
StoredTensor ReadFp4Codes(const ModuleTensors& tensors, std::string_view ending) {
  const Axis bytes = tensors.inputs.In(2);
  if (tensors.scheme.packing != Scheme::Packing::kFp4Blocks)
    return tensors.Codes(ending, DType::kUInt8, tensors.outputs, bytes);
  StoredTensor blocks = tensors.Whole(
      ending, DType::kUInt8, {tensors.outputs.stored, tensors.groups.stored, kLeastGroup / 2});
  blocks.shape = {tensors.outputs.stored, blocks.shape[1] * blocks.shape[2]};
  return blocks.Part(tensors.outputs.wanted, bytes.wanted);
}

StoredTensor ReadFp4Scales(const ModuleTensors& tensors, std::string_view ending) {
  if (tensors.scheme.grouping == kNvFp4)
    return tensors.Codes(ending, DType::kFloat8, tensors.outputs, tensors.groups);
  const bool is_typed = tensors.Get(ending).type == DType::kExponent8;
  StoredTensor scales = tensors.Codes(ending, is_typed ? DType::kExponent8 : DType::kUInt8,
                                      tensors.outputs, tensors.groups);
  scales.type = DType::kExponent8;
  return scales;
}

// ModelOpt's multiplies the weights, and compressed-tensors' divides them.
float ReadGlobalScale(const ModuleTensors& tensors, std::string_view ending) {
  const StoredTensor tensor =
      tensors.checkpoint.GetFloats(tensors.Name(ending), tensors.Get(ending).shape);
  const float stored = tensor.Elements() == 1 ? FloatAt(tensor, 0) : NAN;
  if (!std::isnormal(stored) || stored < 0)
    throw Error(fmt::format("tensor {} must be one positive finite number", tensor.name));
  return tensors.scheme.packing == Scheme::Packing::kModelOptFp4 ? stored : 1 / stored;
}

}  // namespace

// Transformers quantizes only the experts, whatever the list of other modules says.
Rules MxFp4Rules() {
  return {{[](const std::string& module) { return module.find(".experts.") != std::string::npos; },
           Scheme{Scheme::Packing::kFp4Blocks, kMxFp4}}};
}

Module ReadFp4Module(const ModuleTensors& tensors) {
  const Fp4Names names = Fp4NamesOf(tensors.scheme);
  std::vector<std::string_view> known = {names.codes, names.scales, names.global_scale,
                                         names.input_scale};
  std::erase(known, "");
  RefuseOtherTensors(tensors.checkpoint, tensors.name, known);
  // Activations stay in 16 bits. Reading this keeps a line for each out of the log.
  if (!names.input_scale.empty() && tensors.Has(names.input_scale)) tensors.Get(names.input_scale);
  return {.outputs = tensors.outputs.wanted.count,
          .grouping = tensors.scheme.grouping,
          .packed = Module::Packed{
              .codes = ReadFp4Codes(tensors, names.codes),
              .scales = ReadFp4Scales(tensors, names.scales),
              .code_packing = {.strides = {tensors.Words(tensors.inputs).wanted.count, 1}},
              .scale_strides = {tensors.groups.wanted.count, 1},
              .global_scale =
                  names.global_scale.empty() ? 1 : ReadGlobalScale(tensors, names.global_scale)}};
}

}  // namespace outrider::quant
