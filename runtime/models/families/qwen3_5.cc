// Qwen3.5, 3.6 and 3.8: mostly Gated DeltaNet, and gated attention in between.
#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <vector>

#include "runtime/models/family_list.h"

namespace outrider::models {
namespace {

nn::DeltaNet ReadDeltaNet(const JsonField& config, float epsilon) {
  const auto size = [&](const char* key, int usual) {
    return static_cast<int>(config[key].Integer(1, 1024, usual));
  };
  const nn::DeltaNet block = {.module = "linear_attn",
                              .key_heads = size("linear_num_key_heads", 16),
                              .value_heads = size("linear_num_value_heads", 32),
                              .key_dim = size("linear_key_head_dim", 128),
                              .value_dim = size("linear_value_head_dim", 128),
                              .taps = size("linear_conv_kernel_dim", 4),
                              .epsilon = epsilon};
  if (block.value_heads % block.key_heads != 0) {
    config["linear_num_value_heads"].FailExpecting(
        fmt::format("a multiple of linear_num_key_heads, {}", block.key_heads));
  }
  // The first follows the convolution, and the second gates the result.
  for (const char* key : {"hidden_act", "output_gate_type"}) {
    const std::string_view name = config[key].String("silu");
    if (name != "silu" && name != "swish") config[key].FailExpecting("silu or swish");
  }
  return block;
}

// For each layer, whether it has attention.
std::vector<bool> ReadAttendingLayers(const JsonField& config, int layers) {
  const JsonField types = config["layer_types"];
  const JsonField interval = config["full_attention_interval"];
  std::vector<bool> attends;
  for (const JsonField& type : types.ItemsIfSet()) {
    attends.push_back(type.String() == "full_attention");
    if (!attends.back() && type.String() != "linear_attention") {
      type.FailExpecting("full_attention or linear_attention");
    }
  }
  for (int layer = 0; !types.IsSet() && layer < layers; ++layer) {
    attends.push_back((layer + 1) % interval.Integer(1, INT_MAX, 4) == 0);
  }
  if (std::ssize(attends) != layers) {
    types.Fail(fmt::format("has {} entries, but num_hidden_layers is {}", attends.size(), layers));
  }
  if (std::ranges::count(attends, true) == 0) {
    types.Or(interval).Fail("leaves no layer with full_attention, which is not supported");
  }
  return attends;
}

void Qwen35(const JsonField& config, Decoder& net) {
  RefuseKeys(config, {"num_experts"});
  Qwen35Decoder(config, ReadQwen35Keys(config, {.intermediate = 12288, .kv_heads = 4}),
                std::nullopt, net);
}

}  // namespace

CommonKeys ReadQwen35Keys(const JsonField& config, Defaults defaults) {
  RefuseKeys(config, {"layer_scale", "dual_chunk_attention_config"});
  defaults.vocabulary = 248320;
  defaults.heads = 16;
  defaults.head_dim = 256;
  defaults.positions = 32768;
  defaults.rotated_share = 0.25;
  CommonKeys keys(config, defaults);
  keys.norm.weight_offset = 1;
  keys.ReadAttentionBias(config);
  keys.attention.qk_norm = keys.norm;
  keys.attention.output_gate = config["attn_output_gate"].Boolean(true);
  return keys;
}

void Qwen35Decoder(const JsonField& config, const CommonKeys& keys,
                   const std::optional<nn::Experts>& experts, Decoder& net) {
  const nn::DeltaNet delta_net = ReadDeltaNet(config, keys.norm.epsilon);

  net.Embedding(keys);
  for (const bool attends : ReadAttendingLayers(config, keys.Layers())) {
    nn::Layer layer = net.NextLayer();
    if (attends) {
      layer.Residual(keys.Norm("input_layernorm"), keys.attention);
    } else {
      layer.Residual(keys.Norm("input_layernorm"), delta_net);
    }
    AddFeedForward(layer, keys, experts);
  }
  net.Head(keys);
  for (const char* part : {"mtp.", "model.visual."}) net.LeaveUnused(part);
}

const Family kQwen35 = {"Qwen3_5ForCausalLM", "qwen3_5_text", Qwen35};

}  // namespace outrider::models
