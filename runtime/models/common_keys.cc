#include "runtime/models/common_keys.h"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/checkpoint/model_config.h"
#include "runtime/routing.h"

namespace outrider::models {
namespace {

// Far above any real model, and low enough that sums of widths fit an int.
constexpr int kWidest = 1 << 20;
constexpr int kMostLayers = 1 << 12;
constexpr int kMostHeads = 1 << 12;
constexpr int kWidestHead = 1 << 12;

// Only an absent size takes its default: null says nothing that could be right.
int ReadSize(const JsonField& field, int most, int fallback) {
  return field.IsAbsent() ? fallback : static_cast<int>(field.Integer(1, most));
}

std::vector<int> ReadLayerTypes(const JsonField& layer_types, int layers, int window) {
  std::vector<int> windows;
  for (const JsonField& type : layer_types.Items()) {
    const bool sliding = type.String() == "sliding_attention";
    if (!sliding && type.String() != "full_attention") {
      type.FailExpecting("full_attention or sliding_attention");
    }
    if (sliding && window == 0) {
      type.Fail("is sliding_attention, but sliding_window or use_sliding_window turns windows off");
    }
    windows.push_back(sliding ? window : 0);
  }
  if (std::ssize(windows) != layers) {
    layer_types.Fail(
        fmt::format("has {} entries, but num_hidden_layers is {}", windows.size(), layers));
  }
  return windows;
}

int ReadKvHeads(const JsonField& config, const Defaults& defaults, int heads) {
  const JsonField field = config["num_key_value_heads"];
  const int fallback = field.IsAbsent() && defaults.kv_heads > 0 ? defaults.kv_heads : heads;
  const auto kv_heads = static_cast<int>(field.Integer(1, kMostHeads, fallback));
  if (heads % kv_heads != 0) {
    field.Fail(fmt::format("is {}{}, which does not divide num_attention_heads, {}", kv_heads,
                           field.IsSet() ? "" : " by default", heads));
  }
  return kv_heads;
}

int ReadHeadDim(const JsonField& config, const Defaults& defaults, int hidden, int heads) {
  const JsonField field = config["head_dim"];
  const bool derived = !field.IsSet() && defaults.head_dim == 0;
  if (derived && hidden % heads != 0) {
    config["hidden_size"].Fail(
        fmt::format("is {}, which is not a multiple of num_attention_heads, {}", hidden, heads));
  }
  const auto head_dim =
      static_cast<int>(field.Integer(2, kWidestHead, derived ? hidden / heads : defaults.head_dim));
  if (head_dim % 2 != 0 || head_dim > kWidestHead) {
    field.Fail(fmt::format("{}is {}, but must be even and at most {}",
                           derived ? "(hidden_size / num_attention_heads) " : "", head_dim,
                           kWidestHead));
  }
  return head_dim;
}

nn::Activation ReadActivation(const JsonField& field, std::string_view usual) {
  const std::string_view name = field.String(usual);
  if (name == "silu" || name == "swish") return nn::Activation::kSilu;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return nn::Activation::kGeluTanh;
  field.FailExpecting("a supported activation (silu or gelu_pytorch_tanh)");
}

}  // namespace

CommonKeys::CommonKeys(const JsonField& config, const Defaults& defaults,
                       std::optional<LayerType> layer_type)
    : vocabulary(ReadSize(config["vocab_size"], kMostTokens, defaults.vocabulary)),
      hidden(ReadSize(config["hidden_size"], kWidest, defaults.hidden)),
      positions(ReadSize(config["max_position_embeddings"], kLongestContext, defaults.positions)),
      norm{static_cast<float>(config["rms_norm_eps"].Number(1e-30, 1, defaults.norm_epsilon))},
      attention{.module = "self_attn", .outputs = hidden},
      mlp{"mlp", ReadSize(config["intermediate_size"], kWidest, defaults.intermediate),
          ReadActivation(config[defaults.activation_key], defaults.activation)},
      windows(ReadSize(config["num_hidden_layers"], kMostLayers, defaults.layers)) {
  attention.heads = ReadSize(config["num_attention_heads"], kMostHeads, defaults.heads);
  attention.kv_heads = ReadKvHeads(config, defaults, attention.heads);
  attention.head_dim = ReadHeadDim(config, defaults, hidden, attention.heads);
  RopeConfig rope =
      ReadRopeConfig(config, {attention.head_dim, positions, defaults.rope_theta, layer_type,
                              defaults.rotated_share, defaults.rope_parameters});
  attention.rope = std::move(rope.rope);
  context = rope.context;
}

nn::Attention CommonKeys::Attention(int layer) const {
  nn::Attention block = attention;
  block.window = windows[layer];
  return block;
}

void CommonKeys::ReadAttentionBias(const JsonField& config) {
  attention.qkv_bias = attention.output_bias = config["attention_bias"].Boolean(false);
}

void CommonKeys::ReadWindows(const JsonField& config, int window,
                             const std::function<bool(int)>& slides) {
  if (const JsonField types = config["layer_types"]; types.IsSet()) {
    windows = ReadLayerTypes(types, Layers(), window);
    return;
  }
  for (int layer = 0; layer < Layers(); ++layer) windows[layer] = slides(layer) ? window : 0;
}

nn::Experts ReadExperts(const JsonField& config, const CommonKeys& keys, std::string_view width_key,
                        nn::Experts usual, std::string_view choices_key) {
  const JsonField count = config["num_experts"];
  const JsonField local_count = config["num_local_experts"];
  usual.count = ReadSize(count, kMostExperts, ReadSize(local_count, kMostExperts, usual.count));
  if (ReadSize(local_count, kMostExperts, usual.count) != usual.count)
    local_count.FailExpecting(fmt::format("{}, as num_experts is", usual.count));
  usual.choices = ReadSize(config[choices_key], std::min(usual.count, kMostChoices), usual.choices);
  usual.intermediate = ReadSize(config[width_key], kWidest, usual.intermediate);
  usual.activation = keys.mlp.activation;
  return usual;
}

int ReadWindow(const JsonField& config, int usual) {
  const JsonField size = config["sliding_window"];
  return size.IsAbsent() || size.IsSet() ? ReadSize(size, kLongestContext, usual) : 0;
}

void ReadUpperWindows(const JsonField& config, CommonKeys& keys) {
  const int window = config["use_sliding_window"].Boolean(false) ? ReadWindow(config, 4096) : 0;
  keys.ReadWindows(config, window, [&](int layer) {
    return layer >= config["max_window_layers"].Integer(0, kMostLayers, 28);
  });
}

void RefuseKeys(const JsonField& config, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    const JsonField field = config[key];
    if (field.IsSet() && *field.Value() != false) {
      field.Fail("would change the result, and is not supported");
    }
  }
}

}  // namespace outrider::models
