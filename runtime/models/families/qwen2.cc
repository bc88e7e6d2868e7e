// Qwen2 and 2.5: a Llama with biases on queries, keys and values.
#include "runtime/models/family_list.h"

namespace outrider::models {
namespace {

void Qwen2(const JsonField& config, Decoder& net) {
  CommonKeys keys(
      config, {.vocabulary = 151936, .intermediate = 22016, .kv_heads = 32, .positions = 32768});
  keys.attention.qkv_bias = true;
  ReadUpperWindows(config, keys);
  PreNormDecoder(keys, net);
}

}  // namespace

const Family kQwen2 = {"Qwen2ForCausalLM", "qwen2", Qwen2};

}  // namespace outrider::models
