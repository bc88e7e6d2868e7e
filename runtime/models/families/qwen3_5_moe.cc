// Qwen3.5 and 3.6 with experts, and a shared one, in every layer.
#include "runtime/models/family_list.h"

namespace outrider::models {
namespace {

void Qwen35Moe(const JsonField& config, Decoder& net) {
  // transformers ignores this, and vLLM does not.
  if (const JsonField renormalize = config["norm_topk_prob"]; !renormalize.Boolean(true))
    renormalize.FailExpecting("true, as in every model of this family");
  const CommonKeys keys = ReadQwen35Keys(config, {.hidden = 2048, .layers = 40, .kv_heads = 2});
  const nn::Experts usual = {
      .module = "mlp",
      .count = 256,
      .choices = 8,
      .intermediate = 512,
      .shared_intermediate =
          static_cast<int>(config["shared_expert_intermediate_size"].Integer(1, 1 << 20, 512))};
  Qwen35Decoder(config, keys, ReadExperts(config, keys, "moe_intermediate_size", usual), net);
}

}  // namespace

const Family kQwen35Moe = {"Qwen3_5MoeForCausalLM", "qwen3_5_moe_text", Qwen35Moe};

}  // namespace outrider::models
