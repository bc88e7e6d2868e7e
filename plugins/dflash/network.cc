#include "network.h"

#include <string>

namespace outrider::dflash {

// Its layers are Qwen3's, whatever the target.
BackbonePorts BuildBackbone(const DrafterSpec& spec, const PassRows& rows, nn::Builder& net) {
  const ModelShape& shape = spec.shape;
  const AttentionShape& heads = shape.attention;
  const auto norm = [&](const char* module) { return nn::RmsNorm{module, {shape.norm_epsilon}}; };
  BackbonePorts ports = {.taps = net.Input(static_cast<int>(spec.taps.size()) * shape.hidden)};
  const nn::Value context =
      net.Apply(norm("hidden_norm"), net.Apply(nn::Projection{"fc", shape.hidden}, ports.taps));

  nn::Value stream =
      net.Embed({spec.own_embedding ? "embed_tokens" : "", shape.vocabulary, shape.hidden});
  for (int index = 0; index < shape.Layers(); ++index) {
    nn::Layer layer(net, "layers." + std::to_string(index) + ".", stream);
    layer.Residual(norm("input_layernorm"),
                   nn::Attention{.module = "self_attn",
                                 .heads = heads.heads,
                                 .kv_heads = heads.kv_heads,
                                 .head_dim = heads.head_dim,
                                 .outputs = shape.hidden,
                                 .rope = heads.rope,
                                 .window = heads.windows[index],
                                 .qkv_bias = shape.qkv_bias,
                                 .output_bias = shape.output_bias,
                                 .qk_norm = nn::NormStyle{shape.norm_epsilon},
                                 .separate_queries = true,
                                 .looks_ahead = spec.looks_ahead[index]});
    layer.Residual(norm("post_attention_layernorm"), nn::GatedMlp{"mlp", shape.intermediate});
  }
  ports.states = net.Apply(norm("norm"), stream);
  ports.picked = net.Input(shape.hidden);
  ports.logits = net.Apply(nn::OutputHead{spec.own_output ? "lm_head" : "", spec.DraftVocabulary()},
                           ports.picked);

  ports.observing =
      net.AddPass({.given = {ports.taps}, .max_rows = rows.observed, .kv_source = context});
  ports.drafting = net.AddPass({.wanted = {ports.states}, .max_rows = rows.blocks});
  ports.scoring = net.AddPass({.given = {ports.picked},
                               .wanted = {ports.logits},
                               .max_rows = rows.guesses,
                               .stores_kv = false});
  // What only training needs. A guess's confidence comes from its logits.
  for (const char* name : {"d2t", "t2d", "verifier_", "confidence_head."}) net.LeaveUnused(name);
  return ports;
}

nn::Value BuildMarkovHead(const DrafterSpec& spec, int rows, nn::Builder& net) {
  const nn::Value token =
      net.Embed({"markov_head.markov_w1", spec.shape.vocabulary, spec.markov_rank});
  const nn::Value shift =
      net.Apply(nn::OutputHead{"markov_head.markov_w2", spec.DraftVocabulary()}, token);
  net.AddPass({.wanted = {shift}, .max_rows = rows});
  return shift;
}

}  // namespace outrider::dflash
