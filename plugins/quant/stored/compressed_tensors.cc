#include "stored/compressed_tensors.h"

#include <fmt/format.h>

#include <cstring>
#include <map>

#include "outrider/error.h"
#include "stored/fp8.h"

namespace outrider::quant {
namespace {

Matcher MatchTarget(const std::string& target) {
  if (target.starts_with("re:")) return MatchPattern(target.substr(3));
  return [target](const std::string& name) { return name == target || target == "Linear"; };
}

// The other orders matter only during calibration.
bool IsScattered(const Setting& order) {
  return order.Is(true) || order.Is("group") || order.Is("dynamic");
}

std::string_view DefaultStrategy(const Setting& weights) {
  return weights["group_size"].IsSet() ? "group" : "tensor";
}

Scheme ReadIntegerGroup(const Setting& group, const Setting& packing) {
  group["input_activations"].RequireOff("quantized activations with integer weights");
  const Setting weights = group["weights"];
  const std::string strategy =
      weights["strategy"].Choice({"group", "channel", "tensor"}, DefaultStrategy(weights));
  const bool in_bytes =
      packing.Choice({"pack-quantized", "int-quantized", "naive-quantized"}) != "pack-quantized";
  const bool scattered = IsScattered(weights["actorder"]);
  const Scheme scheme = {
      .packing = in_bytes ? Scheme::Packing::kCompressedBytes : Scheme::Packing::kCompressedWords,
      .grouping = {weights["num_bits"].Bits(),
                   strategy == "group" ? weights["group_size"].GroupSize() : kWholeRow},
      .has_zeros = !weights["symmetric"].Bool(true),
      .block_outputs = strategy == "tensor" ? kWholeRow : 1,
      .reorders = scattered,
      .scattered = scattered};
  if (in_bytes && scheme.grouping.coding != Coding::kInt8) weights["num_bits"].Refuse("8");
  if (scheme.has_zeros && (in_bytes || strategy == "tensor")) weights["symmetric"].Refuse("true");
  return scheme;
}

void RequireFp8(const Setting& arguments) {
  arguments["type"].Choice({"float"});
  if (arguments["num_bits"].WholeNumber() != 8) arguments["num_bits"].Refuse("8");
  if (!arguments["symmetric"].Bool(true)) arguments["symmetric"].Refuse("true");
}

// Whatever its activations were made for, they stay in 16 bits.
Scheme ReadFp4Group(const Setting& weights, const Setting& packing) {
  const bool is_mx =
      packing.Choice({"nvfp4-pack-quantized", "mxfp4-pack-quantized"}).starts_with("mx");
  const Grouping grouping = is_mx ? kMxFp4 : kNvFp4;
  if (weights["group_size"].WholeNumber() != grouping.size)
    weights["group_size"].Refuse(fmt::to_string(grouping.size));
  if (!weights["symmetric"].Bool(true)) weights["symmetric"].Refuse("true");
  return {Scheme::Packing::kCompressedFp4, grouping};
}

Scheme ReadFloatGroup(const Setting& group, const Setting& packing) {
  const Setting weights = group["weights"];
  if (IsScattered(weights["actorder"])) weights["actorder"].Refuse("weight");
  if (weights["num_bits"].WholeNumber() == 4) return ReadFp4Group(weights, packing);
  packing.Choice({"float-quantized", "naive-quantized"});
  RequireFp8(weights);
  const bool activations = group["input_activations"].IsOn();
  if (activations) RequireFp8(group["input_activations"]);
  const std::string strategy =
      weights["strategy"].Choice({"block", "group", "channel", "tensor"}, DefaultStrategy(weights));
  if (strategy == "block") return Fp8Scheme(activations, weights["block_structure"].BlockSize());
  if (strategy != "group") return Fp8Scheme(activations);
  return Fp8Scheme(activations, {1, weights["group_size"].GroupSize(kLeastFp8Group)});
}

Scheme ReadCompressedGroup(const Setting& group, const Setting& packing) {
  group["output_activations"].RequireOff("quantized activations");
  group["weights"]["dynamic"].RequireOff("scales that are found at run time");
  const bool is_float = group["weights"]["type"].Choice({"int", "float"}, "int") == "float";
  return is_float ? ReadFloatGroup(group, packing) : ReadIntegerGroup(group, packing);
}

// Packed words do not tell how many inputs the last one holds.
void CheckDeclaredShape(const ModuleTensors& tensors) {
  if (!tensors.Has("weight_shape")) return;
  const bool narrow = tensors.Get("weight_shape").type == DType::kInt32;
  const StoredTensor tensor =
      tensors.Whole("weight_shape", narrow ? DType::kInt32 : DType::kInt64, {2});
  const size_t width = SizeOf(tensor.type);
  Extents shape(2);
  for (size_t i = 0; i < 2; ++i) std::memcpy(&shape[i], &tensor.bytes[i * width], width);
  if (shape == Extents{tensors.outputs.stored, tensors.inputs.stored}) return;
  throw Error(fmt::format("tensor {} says [{}], but config.json implies [{}, {}]", tensor.name,
                          fmt::join(shape, ", "), tensors.outputs.stored, tensors.inputs.stored));
}

StoredTensor ReadCompressedScales(const ModuleTensors& tensors) {
  const std::string name = tensors.Name("weight_scale");
  // Older versions leave out extents of 1.
  const size_t axes = tensors.Get("weight_scale").shape.size();
  if (tensors.scheme.block_outputs > 1) return tensors.checkpoint.GetFloats(name, Extents(axes, 1));
  if (tensors.groups.stored > 1 || axes != 1)
    return tensors.Scales("weight_scale", tensors.outputs, tensors.groups);
  return tensors.checkpoint.GetFloats(name, {tensors.outputs.stored})
      .Part(tensors.outputs.wanted, tensors.groups.wanted);
}

std::optional<StoredTensor> ReadCompressedZeros(const ModuleTensors& tensors) {
  if (!tensors.scheme.has_zeros) {
    tensors.RequireNoZeroPoints();
    return std::nullopt;
  }
  if (const StoredTensor zeros = tensors.Get("weight_zero_point"); zeros.type == DType::kInt8) {
    throw Error(
        fmt::format("tensor {} holds unpacked zero points, which are not supported: save the "
                    "model with a newer compressed-tensors",
                    zeros.name));
  }
  return tensors.Codes("weight_zero_point", DType::kInt32, tensors.Words(tensors.outputs),
                       tensors.groups);
}

}  // namespace

Rules CompressedRules(const Setting& config) {
  config["transform_config"].RequireOff("transformed weights");
  config["sparsity_config"]["format"].Choice({"dense"}, "dense");
  Rules rules;
  for (const std::string& target : config["ignore"].Texts()) rules.push_back({MatchTarget(target)});
  const Setting groups = config["config_groups"];
  if (!groups.IsOn() && !config["kv_cache_scheme"].IsOn())
    groups.Refuse("an object with at least one group");
  // A module's name wins over a pattern, and that over its class. Patterns go alphabetically.
  std::map<std::pair<int, std::string>, Scheme> by_rank;
  for (const std::string& key : groups.Keys()) {
    const Setting group = groups[key];
    const std::vector<std::string> targets = group["targets"].Texts();
    // Such a group gives the scales of queries, keys and values, and has no weights.
    if (targets.size() == 1 && targets.front().ends_with("Attention")) continue;
    const Scheme scheme = ReadCompressedGroup(group, group["format"].Or(config["format"]));
    for (const std::string& target : targets) {
      const int rank = target == "Linear" ? 2 : static_cast<int>(target.starts_with("re:"));
      by_rank[{rank, target}] = scheme;
    }
  }
  for (const auto& [key, scheme] : by_rank) rules.push_back({MatchTarget(key.second), scheme});
  return rules;
}

Module ReadCompressedModule(const ModuleTensors& tensors) {
  const bool in_bytes = tensors.scheme.packing == Scheme::Packing::kCompressedBytes;
  std::vector<std::string_view> known = {in_bytes ? "weight" : "weight_packed", "weight_scale",
                                         "weight_zero_point", "weight_g_idx"};
  if (!in_bytes) known.emplace_back("weight_shape");
  RefuseOtherTensors(tensors.checkpoint, tensors.name, known);
  const Axis words = tensors.Words(tensors.inputs);
  const Strides across_groups = {tensors.groups.wanted.count, 1};
  const Module::Packed packed = {
      .codes = in_bytes ? tensors.Codes("weight", DType::kInt8, tensors.outputs, tensors.inputs)
                        : tensors.Codes("weight_packed", DType::kInt32, tensors.outputs, words),
      .scales = ReadCompressedScales(tensors),
      .zeros = ReadCompressedZeros(tensors),
      // Bytes are two's complement, where words are offset.
      .code_packing = {.bits = tensors.Bits(),
                       .strides = {words.wanted.count, 1},
                       .flip = in_bytes ? 0x80808080 : 0},
      .scale_strides = tensors.scheme.block_outputs > 1 ? Strides{} : across_groups,
      .zero_packing = {
          .bits = tensors.Bits(), .packs = PackedInts::Packs::kOutputs, .strides = across_groups}};
  CheckDeclaredShape(tensors);
  return {.outputs = tensors.outputs.wanted.count,
          .grouping = tensors.scheme.grouping,
          .packed = packed,
          .order = tensors.Order("weight_g_idx")};
}

}  // namespace outrider::quant
