#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "outrider/types.h"

namespace outrider {

// Rotary position embedding, with any scaling applied. With n frequencies, element i < n of a head
// turns with element i + n, by the float32 product of the position and frequencies[i].
struct Rope {
  std::vector<float> frequencies;
  // Multiplies both cosine and sine.
  float scale = 1;

  bool operator==(const Rope&) const = default;
};

// An FP8 cache holds a key or a value divided by its scale, as E4M3.
struct KvScales {
  float key = 1;
  float value = 1;

  bool operator==(const KvScales&) const = default;
};

struct AttentionShape {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  Rope rope;
  // For each layer, how many keys a row sees, its own included. 0 means all.
  std::vector<int> windows;
  // Multiplies the scores. 0 means 1 / √head_dim.
  float scale = 0;
  // One for each layer if KV is kept in FP8, and none if it has the activation type.
  std::vector<KvScales> fp8_scales;

  float Scale() const { return scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(head_dim)); }
  int Layers() const { return static_cast<int>(windows.size()); }
  int QueryWidth() const { return heads * head_dim; }
  int KvWidth() const { return kv_heads * head_dim; }
  int QkvWidth() const { return QueryWidth() + 2 * KvWidth(); }
};

// All 0 for a model with no experts.
struct ExpertShape {
  // In a layer, and of those, for each row.
  int count = 0;
  int choices = 0;
  int intermediate = 0;
  int layers = 0;
  // The part of ModelShape::layer_parameters that is theirs. Shared experts do not count.
  int64_t parameters = 0;

  // The share of a layer's experts that so many rows choose, if they choose evenly and each alone.
  double ShareChosenBy(double rows) const {
    return count == 0 ? 0 : 1 - std::pow(1 - static_cast<double>(choices) / count, rows);
  }
};

// A summary of a decoder-only model, which is not enough to rebuild it. Where layers differ, all
// but the windows is the first one's. Plain data.
struct ModelShape {
  // Such as "LlamaForCausalLM".
  std::string architecture;
  // Rows of the embedding, which may be padded past the tokenizer's ids.
  int vocabulary = 0;
  int hidden = 0;
  int intermediate = 0;
  // The longest sequence that it is made for.
  int context = 0;
  AttentionShape attention;
  float norm_epsilon = 0;
  bool tied_embedding = false;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool qk_norm = false;
  // What the config declares. Each tensor's own type is what counts when it is read.
  DType stored_type = DType::kBFloat16;
  // The weights in the layers' matrices.
  int64_t layer_parameters = 0;
  // Layers that keep a state for each request in place of KV. `attention` covers only the others.
  // Such a model takes a request's rows once each and in order, or from a StateCopy on.
  int recurrent_layers = 0;
  ExpertShape experts;

  int Layers() const { return attention.Layers() + recurrent_layers; }
};

}  // namespace outrider
