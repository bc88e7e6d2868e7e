// Granite 3 without experts: a Llama with four multipliers.
#include "runtime/models/family_list.h"

namespace outrider::models {
namespace {

void Granite(const JsonField& config, Decoder& net) {
  // With these, vLLM runs a variant that has windows and sinks.
  RefuseKeys(config, {"layer_types", "attention_sinks", "layer_rope_theta"});
  CommonKeys keys(config, {});
  keys.ReadAttentionBias(config);
  keys.mlp.bias = config["mlp_bias"].Boolean(false);
  const auto multiplier = [&](const char* key) {
    return static_cast<float>(config[key].Number(1e-6, 1e6, 1));
  };
  keys.attention.scale = multiplier("attention_multiplier");
  const nn::Scale residual = {multiplier("residual_multiplier")};

  net.Embedding(keys, multiplier("embedding_multiplier"));
  for (int index = 0; index < keys.Layers(); ++index) {
    nn::Layer layer = net.NextLayer();
    layer.Residual(keys.Norm("input_layernorm"), keys.attention, residual);
    layer.Residual(keys.Norm("post_attention_layernorm"), keys.mlp, residual);
  }
  net.Head(keys, 1 / multiplier("logits_scaling"));
}

}  // namespace

const Family kGranite = {"GraniteForCausalLM", "granite", Granite};

}  // namespace outrider::models
