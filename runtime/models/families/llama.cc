// Llama 2 and 3.x, and SmolLM2.
#include "runtime/models/family_list.h"

namespace outrider::models {
namespace {

void Llama(const JsonField& config, Decoder& net) {
  CommonKeys keys(config, {});
  keys.ReadAttentionBias(config);
  keys.mlp.bias = config["mlp_bias"].Boolean(false);
  PreNormDecoder(keys, net);
}

}  // namespace

const Family kLlama = {"LlamaForCausalLM", "llama", Llama};

}  // namespace outrider::models
