// A Llama in which some layers have no position encoding.
#include <climits>
#include <vector>

#include "runtime/models/family_list.h"

namespace outrider::models {
namespace {

// Despite its name, no_rope_layers has a 1 for each layer that rotates.
std::vector<bool> ReadRotatingLayers(const JsonField& config, int layers) {
  const JsonField listed = config["no_rope_layers"];
  std::vector<bool> rotates(layers);
  for (int layer = 0; layer < layers; ++layer) {
    rotates[layer] =
        listed.IsSet() ? listed.At(layer).Integer(0, 1) == 1
                       : (layer + 1) % config["no_rope_layer_interval"].Integer(1, INT_MAX, 4) != 0;
  }
  return rotates;
}

void SmolLm3(const JsonField& config, Decoder& net) {
  CommonKeys keys(config, {.vocabulary = 128256,
                           .hidden = 2048,
                           .layers = 36,
                           .heads = 16,
                           .kv_heads = 4,
                           .positions = 32768,
                           .rope_theta = 2e6});
  keys.ReadAttentionBias(config);
  keys.mlp.bias = config["mlp_bias"].Boolean(false);
  const std::vector<bool> rotates = ReadRotatingLayers(config, keys.Layers());
  keys.ReadWindows(config, config["use_sliding_window"].Boolean(false) ? ReadWindow(config, 0) : 0,
                   [&](int layer) { return !rotates[layer]; });

  net.Embedding(keys);
  for (int index = 0; index < keys.Layers(); ++index) {
    nn::Attention attention = keys.Attention(index);
    if (!rotates[index]) attention.rope = {};
    nn::Layer layer = net.NextLayer();
    layer.Residual(keys.Norm("input_layernorm"), attention);
    layer.Residual(keys.Norm("post_attention_layernorm"), keys.mlp);
  }
  net.Head(keys);
}

}  // namespace

const Family kSmolLm3 = {"SmolLM3ForCausalLM", "smollm3", SmolLm3, /*usually_tied=*/true};

}  // namespace outrider::models
