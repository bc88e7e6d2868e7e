#include "stored/modelopt.h"

#include "stored/fp8.h"

namespace outrider::quant {
namespace {

Scheme ReadModelOptAlgorithm(const Setting& settings) {
  const Setting algorithm = settings["quant_algo"];
  constexpr std::pair kBlock = {128, 128};
  const std::string name = algorithm.Name();
  if (name == "fp8" || name == "fp8_per_channel_per_token") return Fp8Scheme(true);
  if (name == "w8a16_fp8") return Fp8Scheme(false);
  // "Per block, weights only".
  if (name == "fp8_pb_wo") return Fp8Scheme(false, kBlock);
  if (name == "fp8_block_scales") return Fp8Scheme(true, kBlock);
  if (name == "nvfp4" || name == "w4a16_nvfp4") {
    if (const Setting size = settings["group_size"];
        size.IsOn() && size.WholeNumber() != kNvFp4.size)
      size.Refuse("16");
    return {Scheme::Packing::kModelOptFp4, kNvFp4};
  }
  algorithm.Refuse(
      "FP8, W8A16_FP8, FP8_PER_CHANNEL_PER_TOKEN, FP8_PB_WO, FP8_BLOCK_SCALES, NVFP4 or "
      "W4A16_NVFP4");
}

}  // namespace

bool IsModelOpt(const Setting& config) {
  const Setting method = config["quant_method"];
  if (method.IsSet()) return method.Name().starts_with("modelopt");
  return config["producer"]["name"].Is("modelopt");
}

Rules ModelOptRules(const Setting& config) {
  const Setting settings = config["quantization"].IsSet() ? config["quantization"] : config;
  const Setting algorithm = settings["quant_algo"];
  const Setting kv_cache = settings["kv_cache_quant_algo"].Or(settings["kv_cache_scheme"]);
  Rules rules;
  if (!algorithm.IsSet() && kv_cache.IsOn()) return rules;
  for (const char* key : {"exclude_modules", "ignore"}) {
    for (const std::string& entry : settings[key].Texts()) rules.push_back({MatchListed(entry)});
  }
  if (algorithm.Name() != "mixed_precision") {
    rules.push_back({MatchesAll, ReadModelOptAlgorithm(settings)});
    return rules;
  }
  const Setting layers = settings["quantized_layers"];
  if (!layers.IsOn()) layers.Refuse("an object with at least one module");
  for (const std::string& layer : layers.Keys()) {
    // A mixture's experts are listed as one, by the name that they are all under.
    const auto matches = [layer, under = layer + "."](const std::string& module) {
      return module == layer || module.starts_with(under);
    };
    rules.push_back({matches, ReadModelOptAlgorithm(layers[layer])});
  }
  return rules;
}

}  // namespace outrider::quant
