#include "server/setup/flags/quantization_flags.h"

#include <fmt/core.h>

#include <string>
#include <utility>
#include <vector>

#include "outrider/error.h"
#include "server/setup/flags/plugin_options.h"

namespace outrider {
namespace {

using google::protobuf::Any;

constexpr std::string_view kFp8 = "outrider.quant.Fp8Config";
constexpr std::string_view kNf4 = "outrider.quant.Nf4Config";
constexpr std::string_view kCheckpoint = "outrider.quant.CheckpointConfig";

struct QuantizationMethod {
  std::string_view name;
  // The plugin's options.
  std::string_view type;
  // A field of them that the method sets, if any.
  std::string_view field;
  std::string_view value;
};

constexpr QuantizationMethod kQuantizationMethods[] = {
    {"fp8", kFp8},
    {"fp8_per_block", kFp8, "group_size", "128"},
    {"int8", "outrider.quant.Int8Config"},
    {"int4", "outrider.quant.Int4Config"},
    {"nf4", kNf4},
    {"bitsandbytes", kNf4},
    {"awq", kCheckpoint, "method", "awq"},
    {"gptq", kCheckpoint, "method", "gptq"},
    {"compressed-tensors", kCheckpoint, "method", "compressed-tensors"},
    {"modelopt", kCheckpoint, "method", "modelopt"},
    {"mxfp4", kCheckpoint, "method", "mxfp4"},
    {"none"},
};

// Most of these choose one of vLLM's kernels for the same checkpoints.
constexpr std::pair<std::string_view, std::string_view> kSynonyms[] = {
    {"fp8_per_tensor", "fp8"},
    {"fp8_per_channel", "fp8"},
    {"modelopt_mixed", "modelopt"},
    {"modelopt_fp4", "modelopt"},
    {"gpt_oss_mxfp4", "mxfp4"},
    {"awq_marlin", "awq"},
    {"auto_awq", "awq"},
    {"gptq_marlin", "gptq"},
    {"gptq_bitblas", "gptq"},
    {"auto_gptq", "gptq"},
    {"marlin", "gptq"},
    {"compressed_tensors", "compressed-tensors"},
};

const QuantizationMethod& FindQuantizationMethod(const FlagValue& value) {
  std::string name = value.Text();
  for (const auto& [synonym, method] : kSynonyms) {
    if (name == synonym) name = method;
  }
  std::vector<std::string_view> supported;
  for (const QuantizationMethod& method : kQuantizationMethods) {
    if (method.name == name) return method;
    supported.push_back(method.name);
  }
  throw Error(fmt::format("{} is '{}', which is not supported: it must be {}", value.source, name,
                          ListChoices(supported)));
}

}  // namespace

Any ChooseQuantizer(const FlagValue& method, const Any& current) {
  const QuantizationMethod& found = FindQuantizationMethod(method);
  if (found.type.empty()) return {};
  Any options = HasType(current, found.type) ? current : MakeOptions(found.type);
  if (!found.field.empty()) SetOption(options, found.field, std::string(found.value));
  return options;
}

void QuantizationFlags::ApplyTo(ModelConfig& model) const {
  if (!method && !load_format) return;
  if (method && load_format && method->from_file == load_format->from_file &&
      FindQuantizationMethod(*method).type != kNf4) {
    throw Error(fmt::format("{} bitsandbytes quantizes to NF4, so it cannot go with {} {}",
                            load_format->source, method->source, method->Text()));
  }
  const bool implied = !method || (load_format && method->from_file);
  *model.mutable_quantizer() = ChooseQuantizer(implied ? *load_format : *method, model.quantizer());
  if (model.quantizer().type_url().empty()) model.clear_quantizer();
}

}  // namespace outrider
