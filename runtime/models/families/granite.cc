// Granite 3: a Llama with four multipliers.
#include "runtime/models/family_list.h"

namespace outrider::models {
namespace {

void Granite(const JsonField& config, Decoder& net) {
  CommonKeys keys(config, {});
  keys.mlp.bias = config["mlp_bias"].Boolean(false);
  GraniteDecoder(config, keys, std::nullopt, net);
}

}  // namespace

void GraniteDecoder(const JsonField& config, CommonKeys keys,
                    const std::optional<nn::Experts>& experts, Decoder& net) {
  // With these, vLLM runs a variant that has windows and sinks.
  RefuseKeys(config, {"layer_types", "attention_sinks", "layer_rope_theta"});
  keys.ReadAttentionBias(config);
  const auto multiplier = [&](const char* key) {
    return static_cast<float>(config[key].Number(1e-6, 1e6, 1));
  };
  keys.attention.scale = multiplier("attention_multiplier");
  const nn::Scale residual = {multiplier("residual_multiplier")};

  net.Embedding(keys, multiplier("embedding_multiplier"));
  for (int index = 0; index < keys.Layers(); ++index) {
    nn::Layer layer = net.NextLayer();
    layer.Residual(keys.Norm("input_layernorm"), keys.attention, residual);
    AddFeedForward(layer, keys, experts, residual);
  }
  net.Head(keys, 1 / multiplier("logits_scaling"));
}

const Family kGranite = {"GraniteForCausalLM", "granite", Granite};

}  // namespace outrider::models
