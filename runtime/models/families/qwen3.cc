// Qwen3 without experts: a Llama with a norm over each query and key.
#include "runtime/models/family_list.h"

namespace outrider::models {
namespace {

void Qwen3(const JsonField& config, Decoder& net) {
  CommonKeys keys(config, {.vocabulary = 151936,
                           .intermediate = 22016,
                           .kv_heads = 32,
                           .head_dim = 128,
                           .positions = 32768});
  keys.ReadAttentionBias(config);
  if (config["qk_norm"].Boolean(true)) keys.attention.qk_norm = keys.norm;
  ReadUpperWindows(config, keys);
  PreNormDecoder(keys, net);
}

}  // namespace

const Family kQwen3 = {"Qwen3ForCausalLM", "qwen3", Qwen3};

}  // namespace outrider::models
