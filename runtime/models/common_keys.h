// The keys of config.json that families share. Reading throws Error, naming the file and the key,
// for what is unsupported, wrongly typed or inconsistent.
#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "outrider/blocks.h"
#include "runtime/checkpoint/json_field.h"
#include "runtime/models/rope_config.h"

namespace outrider::models {

// What transformers gives a family's absent keys. These are Llama's.
struct Defaults {
  int vocabulary = 32000;
  int hidden = 4096;
  int intermediate = 11008;
  int layers = 32;
  int heads = 32;
  // 0 where the default follows from the other sizes.
  int kv_heads = 0;
  int head_dim = 0;
  int positions = 2048;
  double rope_theta = 1e4;
  // partial_rotary_factor, for a family that heeds it.
  std::optional<double> rotated_share;
  // As JSON.
  std::string_view rope_parameters = "null";
  double norm_epsilon = 1e-6;
  std::string_view activation_key = "hidden_act";
  std::string_view activation = "silu";
};

// As blocks with Llama's names, no biases and no windows, for a family to adjust.
struct CommonKeys {
  // RoPE is the same in all layers, unless `layer_type` says whose to read.
  CommonKeys(const JsonField& config, const Defaults& defaults,
             std::optional<LayerType> layer_type = {});

  int Layers() const { return static_cast<int>(windows.size()); }
  nn::RmsNorm Norm(std::string module) const { return {std::move(module), norm}; }
  // With that layer's window.
  nn::Attention Attention(int layer) const;

  // Reads attention_bias, which gives all four projections one.
  void ReadAttentionBias(const JsonField& config);
  // Gives `window` to the layers that layer_types lists as sliding, or else to those that `slides`.
  void ReadWindows(const JsonField& config, int window, const std::function<bool(int)>& slides);

  int vocabulary;
  int hidden;
  // max_position_embeddings, and the longest sequence once RoPE's scaling has stretched that.
  int positions;
  int context;
  nn::NormStyle norm;
  nn::Attention attention;
  nn::GatedMlp mlp;
  std::vector<int> windows;
};

// Gives `usual` the config's numbers of experts, and the width that `width_key` has. `keys` has the
// activation.
nn::Experts ReadExperts(const JsonField& config, const CommonKeys& keys, std::string_view width_key,
                        nn::Experts usual, std::string_view choices_key = "num_experts_per_tok");

// sliding_window, or 0 if it is null.
int ReadWindow(const JsonField& config, int usual);

// Qwen's rule: if use_sliding_window is set, the layers from max_window_layers on have a window.
void ReadUpperWindows(const JsonField& config, CommonKeys& keys);

// For keys that change the result in transformers or in vLLM, unless they are null or false.
void RefuseKeys(const JsonField& config, std::initializer_list<std::string_view> keys);

}  // namespace outrider::models
