// Mistral with experts in every layer.
#include "runtime/models/family_list.h"

namespace outrider::models {
namespace {

void Mixtral(const JsonField& config, Decoder& net) {
  CommonKeys keys(config, {.intermediate = 14336,
                           .kv_heads = 8,
                           .positions = 131072,
                           .rope_theta = 1e6,
                           .norm_epsilon = 1e-5});
  keys.ReadWindows(config, ReadWindow(config, 0), [](int /*layer*/) { return true; });
  nn::Experts experts = ReadExperts(config, keys, "intermediate_size",
                                    {.module = "block_sparse_moe",
                                     .count = 8,
                                     .choices = 2,
                                     .intermediate = keys.mlp.intermediate,
                                     .gate = "w1",
                                     .up = "w3",
                                     .down = "w2"});
  PreNormDecoder(keys, net, [&](int /*layer*/) { return experts; });
}

}  // namespace

const Family kMixtral = {"MixtralForCausalLM", "mixtral", Mixtral};

}  // namespace outrider::models
