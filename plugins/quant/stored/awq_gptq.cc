#include "stored/awq_gptq.h"

#include <algorithm>

namespace outrider::quant {

Rules AwqRules(const Setting& config) {
  // As AutoAWQ, transformers and GPTQModel name the layout.
  for (const char* key : {"version", "format", "checkpoint_format"}) {
    config[key].Choice({"gemm"}, "gemm");
  }
  // Other backends are kernels. This one has a layout of its own, whatever the version says.
  if (config["backend"].Is("llm-awq")) config["backend"].Refuse("AutoAWQ's layout");
  // "zero_point": false needs nothing, since this layout stores them all the same.
  const Setting bits = config["bits"].Or(config["w_bit"]);
  if (bits.Bits() != Coding::kInt4) bits.Refuse("4");
  Rules rules;
  for (const std::string& part : config["modules_to_not_convert"].Texts()) {
    rules.push_back(
        {[part](const std::string& name) { return name.find(part) != std::string::npos; }});
  }
  const int size = config["group_size"].Or(config["q_group_size"]).GroupSize();
  rules.push_back({MatchesAll, Scheme{Scheme::Packing::kAwq, {Coding::kInt4, size}}});
  return rules;
}

Rules GptqRules(const Setting& config) {
  config["is_marlin_format"].RequireOff("Marlin's layout");
  const bool is_v2 =
      config["checkpoint_format"].Or(config["format"]).Choice({"gptq", "gptq_v2"}, "gptq") ==
      "gptq_v2";
  const auto scheme_of = [&](const Setting& own) {
    const auto setting = [&](std::string_view key) { return own[key].Or(config[key]); };
    const bool act_order = setting("desc_act").Bool(false);
    return Scheme{.packing = is_v2 ? Scheme::Packing::kGptqV2 : Scheme::Packing::kGptq,
                  .grouping = {setting("bits").Bits(), setting("group_size").GroupSize()},
                  .reorders = act_order,
                  .scattered = act_order && !setting("static_groups").Bool(false)};
  };
  Rules rules;
  if (auto ends = config["modules_in_block_to_quantize"].Texts(); !ends.empty()) {
    if (config["lm_head"].IsOn()) ends.emplace_back("lm_head");
    rules.push_back({[ends](const std::string& name) {
      return std::ranges::none_of(ends, [&](const auto& end) { return name.ends_with(end); });
    }});
  }
  // GPTQModel's settings for single modules. A minus leaves them unquantized.
  for (const std::string& key : config["dynamic"].Keys()) {
    const bool skips = key.starts_with("-:");
    rules.push_back({MatchPattern(key.substr(skips || key.starts_with("+:") ? 2 : 0)),
                     skips ? std::nullopt : std::optional(scheme_of(config["dynamic"][key]))});
  }
  rules.push_back({MatchesAll, scheme_of(config)});
  return rules;
}

Module ReadAwqOrGptqModule(const ModuleTensors& tensors) {
  using Packs = PackedInts::Packs;
  RefuseOtherTensors(tensors.checkpoint, tensors.name, {"qweight", "scales", "qzeros", "g_idx"});
  const bool is_awq = tensors.scheme.packing == Scheme::Packing::kAwq;
  const int bits = tensors.Bits();
  const Axis& outputs = tensors.outputs;
  const Axis output_words = tensors.Words(outputs);
  const PackedInts by_output = {.bits = bits,
                                .packs = is_awq ? Packs::kOutputsEvensFirst : Packs::kOutputs,
                                .strides = {1, output_words.wanted.count}};
  const Strides across_outputs = {1, outputs.wanted.count};
  Module::Packed packed = {
      .codes =
          is_awq ? tensors.Codes("qweight", DType::kInt32, tensors.inputs, output_words)
                 : tensors.Codes("qweight", DType::kInt32, tensors.Words(tensors.inputs), outputs),
      .scales = tensors.Scales("scales", tensors.groups, outputs),
      .zeros = tensors.Codes("qzeros", DType::kInt32, tensors.groups, output_words),
      .code_packing = is_awq ? by_output : PackedInts{.bits = bits, .strides = across_outputs},
      .scale_strides = across_outputs,
      .zero_packing = by_output};
  // The first version stores each zero point less one. GPTQModel subtracts from the whole word,
  // so that a zero point of 0 borrows from the next.
  if (tensors.scheme.packing == Scheme::Packing::kGptq)
    packed.zero_packing.addend = bits == 4 ? 0x11111111 : 0x01010101;
  return {.outputs = outputs.wanted.count,
          .grouping = tensors.scheme.grouping,
          .packed = packed,
          .order = tensors.Order("g_idx")};
}

}  // namespace outrider::quant
