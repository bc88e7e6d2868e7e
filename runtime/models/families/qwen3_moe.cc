// Qwen3 with experts, which some layers may do without.
#include <climits>
#include <set>

#include "runtime/models/family_list.h"

namespace outrider::models {
namespace {

void Qwen3Moe(const JsonField& config, Decoder& net) {
  // With this, vLLM adds a shared expert, and transformers does not.
  if (const JsonField shared = config["shared_expert_intermediate_size"];
      shared.Integer(0, INT_MAX, 0) != 0) {
    shared.FailExpecting("0, since this family has no shared expert");
  }
  RefuseKeys(config, {"dual_chunk_attention_config"});
  CommonKeys keys(config, {.vocabulary = 151936,
                           .hidden = 2048,
                           .intermediate = 6144,
                           .layers = 24,
                           .kv_heads = 4,
                           .positions = 32768});
  keys.ReadAttentionBias(config);
  keys.attention.qk_norm = keys.norm;
  const bool slides = config["use_sliding_window"].Boolean(false);
  keys.windows.assign(keys.Layers(), slides ? ReadWindow(config, 4096) : 0);
  const nn::Experts experts = ReadExperts(config, keys, "moe_intermediate_size",
                                          {.module = "mlp",
                                           .count = 128,
                                           .choices = 8,
                                           .intermediate = 768,
                                           .renormalize = config["norm_topk_prob"].Boolean(false)});
  const int64_t step = config["decoder_sparse_step"].Integer(1, INT_MAX, 1);
  std::set<int64_t> dense;
  for (const JsonField& layer : config["mlp_only_layers"].ItemsIfSet())
    dense.insert(layer.Integer(0, INT_MAX));
  PreNormDecoder(keys, net, [&](int layer) {
    return dense.contains(layer) || (layer + 1) % step != 0 ? std::nullopt : std::optional(experts);
  });
}

}  // namespace

const Family kQwen3Moe = {"Qwen3MoeForCausalLM", "qwen3_moe", Qwen3Moe};

}  // namespace outrider::models
