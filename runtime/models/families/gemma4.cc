// Gemma 4: Gemma 3's norms, layers with no window that have wider heads, a factor after each layer,
// and in the mixture, experts beside the MLP.
#include <charconv>
#include <climits>
#include <cmath>

#include "runtime/models/family_list.h"

namespace outrider::models {
namespace {

// The 12B's model type differs only in these.
struct Gemma4Defaults {
  int positions;
  int window;
  int per_layer_inputs;
};

void RefuseSmallGemmas(const JsonField& config, const Gemma4Defaults& usual) {
  for (const auto& [key, fallback] :
       {std::pair{"hidden_size_per_layer_input", usual.per_layer_inputs},
        {"num_kv_shared_layers", 0}}) {
    if (config[key].Integer(0, INT_MAX, fallback) != 0)
      config[key].FailExpecting("0: the E2B and E4B sizes are not supported");
  }
  // With "vision", only the tokens of an image see later ones.
  if (const JsonField both_ways = config["use_bidirectional_attention"];
      both_ways.String("vision") != "vision") {
    both_ways.FailExpecting("null or vision, since no token of text may see later ones");
  }
}

// Transformers saves these by layer, under numbers that it pads with zeros.
JsonField KeysOfLayer(const JsonField& by_layer, int layer) {
  for (const std::string_view key : by_layer.Keys()) {
    int number = -1;
    std::from_chars(key.data(), key.data() + key.size(), number);
    if (number == layer) return by_layer[key];
  }
  return by_layer["none"];
}

nn::Attention Gemma4Attention(const JsonField& config, const CommonKeys& keys, int layer) {
  nn::Attention block = keys.Attention(layer);
  const bool is_full = block.window == 0;
  block.keys_as_values = is_full && config["attention_k_eq_v"].Boolean(false);
  const auto read_heads = [&](const JsonField& width, int usual_width, const JsonField& kv_heads) {
    block.head_dim = static_cast<int>(width.Integer(2, 4096, usual_width));
    block.kv_heads = static_cast<int>(kv_heads.Integer(1, block.heads, block.kv_heads));
    if (block.heads % block.kv_heads != 0)
      kv_heads.FailExpecting("a divisor of num_attention_heads");
  };
  if (const JsonField by_layer = config["per_layer_config"]; by_layer.IsSet()) {
    const JsonField own = KeysOfLayer(by_layer, layer);
    for (const std::string_view key : own.IsSet() ? own.Keys() : std::vector<std::string_view>()) {
      if (key != "head_dim" && key != "num_key_value_heads")
        own[key].Fail("cannot differ by layer");
    }
    read_heads(own["head_dim"], block.head_dim, own["num_key_value_heads"]);
  } else if (is_full) {
    read_heads(config["global_head_dim"], 512,
               config[block.keys_as_values ? "num_global_key_value_heads" : "num_key_value_heads"]);
  }
  RopeQuery rope = {block.head_dim, keys.positions, 1e4, LayerType::kSliding};
  if (is_full) {
    rope = {.head_dim = block.head_dim,
            .positions = keys.positions,
            .usual_theta = 1e6,
            .layer_type = LayerType::kFull,
            .usual_parameters = R"({"rope_type": "proportional", "partial_rotary_factor": 0.25})"};
  }
  block.rope = ReadRopeConfig(config, rope).rope;
  return block;
}

void AddMlpAndExperts(nn::Layer& layer, const CommonKeys& keys, const nn::Experts& experts) {
  const nn::Value stream = layer.Stream();
  const auto normed = [&](const char* module, nn::Value in) {
    return layer.Apply(keys.Norm(module), in);
  };
  const nn::Value dense =
      normed("post_feedforward_layernorm_1",
             layer.Apply(keys.mlp, normed("pre_feedforward_layernorm", stream)));
  const nn::Value routed = layer.Apply(
      nn::RmsNorm{"router", keys.norm, "scale", 1 / std::sqrt(static_cast<float>(keys.hidden))},
      stream);
  const nn::Value sparse =
      normed("post_feedforward_layernorm_2",
             layer.Apply(experts, normed("pre_feedforward_layernorm_2", stream), routed));
  layer.Stream() =
      layer.Add(stream, normed("post_feedforward_layernorm", layer.Add(dense, sparse)));
}

void Gemma4Decoder(const JsonField& config, const Gemma4Defaults& usual, Decoder& net) {
  RefuseSmallGemmas(config, usual);
  CommonKeys keys(config,
                  {.vocabulary = 262144,
                   .hidden = 2304,
                   .intermediate = 9216,
                   .layers = 30,
                   .heads = 8,
                   .kv_heads = 4,
                   .head_dim = 256,
                   .positions = usual.positions,
                   .activation_key = "hidden_activation",
                   .activation = "gelu_pytorch_tanh"},
                  LayerType::kSliding);
  keys.context = keys.positions;
  keys.attention.qk_norm = keys.norm;
  keys.attention.value_norm = true;
  keys.attention.scale = 1;
  keys.ReadAttentionBias(config);
  const int window = ReadWindow(config, usual.window);
  if (window == 0)
    config["sliding_window"].FailExpecting("a size, since layers with a window have other heads");
  keys.ReadWindows(config, window, [](int layer) { return (layer + 1) % 6 != 0; });
  // As in transformers, whatever layer_types says.
  keys.windows.back() = 0;
  std::optional<nn::Experts> experts;
  if (config["enable_moe_block"].Boolean(false)) {
    for (const char* key : {"num_experts", "top_k_experts", "moe_intermediate_size"}) {
      if (!config[key].IsSet())
        config[key].FailExpecting("a number, since enable_moe_block is set");
    }
    experts = ReadExperts(config, keys, "moe_intermediate_size",
                          {.scales = "router.per_expert_scale", .router = "router.proj"},
                          "top_k_experts");
  }

  net.Embedding(keys, std::sqrt(static_cast<float>(keys.hidden)));
  for (int index = 0; index < keys.Layers(); ++index) {
    nn::Layer layer = net.NextLayer();
    layer.Residual(keys.Norm("input_layernorm"), Gemma4Attention(config, keys, index),
                   keys.Norm("post_attention_layernorm"));
    if (experts) {
      AddMlpAndExperts(layer, keys, *experts);
    } else {
      layer.Residual(keys.Norm("pre_feedforward_layernorm"), keys.mlp,
                     keys.Norm("post_feedforward_layernorm"));
    }
    layer.Stream() = layer.Apply(nn::StoredScale{"layer_scalar"}, layer.Stream());
  }
  net.Head(keys, 1, static_cast<float>(config["final_logit_softcapping"].Number(1e-6, 1e6, 0)));
}

void Gemma4(const JsonField& config, Decoder& net) {
  Gemma4Decoder(config, {131072, 512, 256}, net);
}

void Gemma4Unified(const JsonField& config, Decoder& net) {
  Gemma4Decoder(config, {262144, 1024, 0}, net);
}

}  // namespace

const Family kGemma4 = {"Gemma4ForCausalLM", "gemma4_text", Gemma4, /*usually_tied=*/true,
                        /*overflows_float16=*/true};
const Family kGemma4Unified = {"Gemma4UnifiedForCausalLM", "gemma4_unified_text", Gemma4Unified,
                               /*usually_tied=*/true, /*overflows_float16=*/true};

}  // namespace outrider::models
