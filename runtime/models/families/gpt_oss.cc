// gpt-oss: sinks, a short window in every other layer, and experts with biases and a clamped gate.
#include <fmt/core.h>

#include "runtime/models/family_list.h"

namespace outrider::models {
namespace {

constexpr Defaults kGptOssDefaults = {
    .vocabulary = 201088,
    .hidden = 2880,
    .intermediate = 2880,
    .layers = 36,
    .heads = 64,
    .kv_heads = 8,
    .head_dim = 64,
    .positions = 131072,
    .rope_theta = 150000,
    .rope_parameters = R"({"rope_type": "yarn", "factor": 32, "truncate": false,
                           "original_max_position_embeddings": 4096})",
    .norm_epsilon = 1e-5};

void GptOss(const JsonField& config, Decoder& net) {
  for (const auto& [key, value] : {std::pair{"swiglu_limit", 7.0}, {"swiglu_alpha", 1.702}}) {
    if (config[key].Number(0, 1e30, value) != value)
      config[key].FailExpecting(fmt::format("{}, as in the published models", value));
  }
  CommonKeys keys(config, kGptOssDefaults);
  keys.attention.qkv_bias = keys.attention.output_bias = config["attention_bias"].Boolean(true);
  keys.attention.sinks = true;
  keys.ReadWindows(config, ReadWindow(config, 128), [](int layer) { return layer % 2 == 0; });
  nn::Experts experts = ReadExperts(config, keys, "intermediate_size",
                                    {.module = "mlp",
                                     .count = 128,
                                     .choices = 4,
                                     .intermediate = keys.mlp.intermediate,
                                     .bias = true,
                                     .clamped_swiglu = true,
                                     .router = "router"});
  PreNormDecoder(keys, net, [&](int /*layer*/) { return experts; });
}

}  // namespace

const Family kGptOss = {"GptOssForCausalLM", "gpt_oss", GptOss, /*usually_tied=*/false,
                        /*overflows_float16=*/true};

}  // namespace outrider::models
