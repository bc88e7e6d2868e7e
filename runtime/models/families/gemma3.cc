// Norms on both sides of each block, and mostly windows, whose layers have a RoPE of their own.
#include <climits>
#include <cmath>

#include "runtime/models/family_list.h"

namespace outrider::models {
namespace {

constexpr Defaults kGemma3Defaults = {.vocabulary = 262208,
                                      .hidden = 2304,
                                      .intermediate = 9216,
                                      .layers = 26,
                                      .heads = 8,
                                      .kv_heads = 4,
                                      .head_dim = 256,
                                      .positions = 131072,
                                      .rope_theta = 1e6,
                                      .activation_key = "hidden_activation",
                                      .activation = "gelu_pytorch_tanh"};

void Gemma3(const JsonField& config, Decoder& net) {
  RefuseKeys(config,
             {"attn_logit_softcapping", "final_logit_softcapping", "use_bidirectional_attention"});
  CommonKeys keys(config, kGemma3Defaults, LayerType::kFull);
  // Its max_position_embeddings is stretched already.
  keys.context = keys.positions;
  keys.norm.weight_offset = 1;
  keys.attention.qk_norm = keys.norm;
  keys.attention.scale =
      1 / std::sqrt(static_cast<float>(config["query_pre_attn_scalar"].Number(1e-6, 1e6, 256)));
  keys.ReadAttentionBias(config);
  keys.ReadWindows(config, ReadWindow(config, 4096), [&](int layer) {
    return (layer + 1) % config["sliding_window_pattern"].Integer(1, INT_MAX, 6) != 0;
  });
  if (ReadWindow(config, 4096) == 0) {
    config["sliding_window"].FailExpecting("a size, since layers with a window rotate differently");
  }
  const Rope local_rope =
      ReadRopeConfig(config, {keys.attention.head_dim, keys.positions, 1e4, LayerType::kSliding})
          .rope;

  net.Embedding(keys, std::sqrt(static_cast<float>(keys.hidden)));
  for (int index = 0; index < keys.Layers(); ++index) {
    nn::Attention attention = keys.Attention(index);
    if (attention.window > 0) attention.rope = local_rope;
    nn::Layer layer = net.NextLayer();
    layer.Residual(keys.Norm("input_layernorm"), attention, keys.Norm("post_attention_layernorm"));
    layer.Residual(keys.Norm("pre_feedforward_layernorm"), keys.mlp,
                   keys.Norm("post_feedforward_layernorm"));
  }
  net.Head(keys);
}

}  // namespace

const Family kGemma3 = {"Gemma3ForCausalLM", "gemma3_text", Gemma3, /*usually_tied=*/true,
                        /*overflows_float16=*/true};

}  // namespace outrider::models
