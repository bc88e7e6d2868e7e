// Granite 3 with experts in every layer.
#include "runtime/models/family_list.h"

namespace outrider::models {
namespace {

void GraniteMoe(const JsonField& config, Decoder& net) {
  const CommonKeys keys(config, {});
  const nn::Experts usual = {.module = "block_sparse_moe",
                             .count = 8,
                             .choices = 2,
                             .intermediate = keys.mlp.intermediate,
                             .router = "router.layer"};
  GraniteDecoder(config, keys, ReadExperts(config, keys, "intermediate_size", usual), net);
}

}  // namespace

const Family kGraniteMoe = {"GraniteMoeForCausalLM", "granitemoe", GraniteMoe};

}  // namespace outrider::models
