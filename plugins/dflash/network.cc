#include "network.h"

#include <array>
#include <string>

namespace outrider::dflash {
namespace {

nn::RmsNorm Norm(const DrafterSpec& spec, const char* module) {
  return {module, {spec.shape.norm_epsilon}};
}

// Qwen3's, whatever the target.
nn::Attention AttentionOf(const DrafterSpec& spec, int layer) {
  const ModelShape& shape = spec.shape;
  const AttentionShape& heads = shape.attention;
  return {.module = "self_attn",
          .heads = heads.heads,
          .kv_heads = heads.kv_heads,
          .head_dim = heads.head_dim,
          .outputs = shape.hidden,
          .rope = heads.rope,
          .window = heads.windows[layer],
          .qkv_bias = shape.qkv_bias,
          .output_bias = shape.output_bias,
          .qk_norm = nn::NormStyle{shape.norm_epsilon},
          .separate_queries = true,
          .looks_ahead = spec.looks_ahead[layer]};
}

// DFlash 2 convolves what goes into a block and what comes out, by weights that follow from `in`.
template <typename Block>
nn::Value ApplyConvolved(const DrafterSpec& spec, const std::string& module, const Block& block,
                         nn::Value in, nn::Layer& layer) {
  if (spec.convolution_taps == 0) return layer.Apply(block, in);
  const auto side = [&](int set) {
    return nn::Convolution{module, spec.convolution_taps, spec.convolution_group, spec.block, 2,
                           set};
  };
  const int shift_count = 2 * spec.convolution_taps * in.width / spec.convolution_group;
  const nn::Value shifts =
      layer.Apply(nn::Projection{module + ".kernel_projection", shift_count}, in);
  return layer.Apply(side(1), layer.Apply(block, layer.Apply(side(0), in, shifts)), shifts);
}

constexpr nn::Squash kSigmoid = {nn::Curve::kSigmoid};
constexpr nn::Squash kTanh = {nn::Curve::kTanh};

// What the Markov head's second matrix reads.
nn::Value MarkovFeatures(const DrafterSpec& spec, MarkovPorts& ports, nn::Builder& net) {
  if (spec.markov_kind == MarkovKind::kVanilla) return ports.embedded;
  const int rank = spec.markov_rank;
  ports.states = net.Input(spec.shape.hidden);
  if (spec.markov_kind == MarkovKind::kGated) {
    const nn::Value gate = net.Apply(nn::Projection{"markov_head.gate_proj", rank, /*bias=*/true},
                                     net.Concatenate(std::array{ports.states, ports.embedded}));
    return net.Apply(kSigmoid, gate, ports.embedded);
  }
  ports.memory = net.Input(rank);
  const nn::Value joint =
      net.Apply(nn::Projection{"markov_head.joint_proj", 3 * rank, /*bias=*/true},
                net.Concatenate(std::array{ports.memory, ports.embedded, ports.states}));
  const nn::Value gate = net.Columns(joint, 0, rank);
  const nn::Value kept = net.Apply(kSigmoid, gate, ports.memory);
  const nn::Value offered = net.Apply(kTanh, net.Columns(joint, rank, rank), {});
  // 1 - sigmoid(gate) is sigmoid(-gate).
  ports.next_memory = net.Add(kept, net.Apply(kSigmoid, net.Apply(nn::Scale{-1}, gate), offered));
  return net.Apply(kTanh, net.Columns(joint, 2 * rank, rank), {});
}

}  // namespace

BackbonePorts BuildBackbone(const DrafterSpec& spec, const PassRows& rows, nn::Builder& net) {
  const ModelShape& shape = spec.shape;
  BackbonePorts ports = {.taps = net.Input(static_cast<int>(spec.taps.size()) * shape.hidden)};
  const nn::Value context = net.Apply(Norm(spec, "hidden_norm"),
                                      net.Apply(nn::Projection{"fc", shape.hidden}, ports.taps));

  nn::Value stream = net.Embed({spec.own_embedding ? "embed_tokens" : "", shape.vocabulary,
                                shape.hidden, spec.embedding_scale});
  for (int index = 0; index < shape.Layers(); ++index) {
    nn::Layer layer(net, "layers." + std::to_string(index) + ".", stream);
    const auto residual = [&](const char* norm, const char* convolution, const auto& block) {
      const nn::Value in = layer.Apply(Norm(spec, norm), stream);
      stream = net.Add(stream, ApplyConvolved(spec, convolution, block, in, layer));
    };
    residual("input_layernorm", "attention_conv", AttentionOf(spec, index));
    residual("post_attention_layernorm", "mlp_conv", nn::GatedMlp{"mlp", shape.intermediate});
  }
  ports.states = net.Apply(Norm(spec, "norm"), stream);
  nn::Pass drafting = {.wanted = {ports.states}, .max_rows = rows.blocks * spec.block};
  if (spec.selector_rank > 0) {
    ports.selector_states = net.Apply(
        nn::Projection{"candidate_selector.hidden_projection", spec.selector_rank}, ports.states);
    drafting.wanted.push_back(ports.selector_states);
  }

  ports.observing =
      net.AddPass({.given = {ports.taps}, .max_rows = rows.observed, .kv_source = context});
  ports.drafting = net.AddPass(drafting);
  // What only training needs, and what config.json turns off.
  for (const char* name : {"d2t", "t2d", "verifier_"}) net.LeaveUnused(name);
  if (spec.confidence_inputs == 0) net.LeaveUnused("confidence_head.proj.");
  return ports;
}

OutputPorts BuildOutputHead(const DrafterSpec& spec, const PassRows& rows,
                            const google::protobuf::Any* quantizer, nn::Builder& net) {
  OutputPorts ports = {.states = net.Input(spec.shape.hidden)};
  ports.logits = net.Apply(nn::OutputHead{.module = spec.own_output ? "lm_head" : "",
                                          .vocabulary = spec.DraftVocabulary(),
                                          .dropped_rows = spec.dropped_tokens,
                                          .quantizer = quantizer},
                           ports.states);
  net.AddPass({{ports.states}, {ports.logits}, rows.guesses});
  return ports;
}

MarkovPorts BuildMarkovHead(const DrafterSpec& spec, const PassRows& rows, nn::Builder& net) {
  MarkovPorts ports = {
      .embedded = net.Embed({"markov_head.markov_w1", spec.shape.vocabulary, spec.markov_rank})};
  const nn::Value features = MarkovFeatures(spec, ports, net);
  ports.shift = net.Apply(nn::OutputHead{.module = "markov_head.markov_w2",
                                         .vocabulary = spec.DraftVocabulary(),
                                         .dropped_rows = spec.dropped_tokens},
                          features);
  nn::Pass shifting = {.wanted = {ports.shift}, .max_rows = rows.blocks};
  if (spec.markov_kind != MarkovKind::kVanilla) shifting.given.push_back(ports.states);
  if (spec.markov_kind == MarkovKind::kRecurrent) {
    shifting.given.push_back(ports.memory);
    shifting.wanted.push_back(ports.next_memory);
  }
  ports.shifting = net.AddPass(shifting);
  ports.embedding =
      net.AddPass({.wanted = {ports.embedded}, .max_rows = rows.blocks + rows.guesses});
  return ports;
}

CodebookPorts BuildCodebooks(const DrafterSpec& spec, const PassRows& rows, nn::Builder& net) {
  const auto codebook = [&](const std::string& name) {
    return net.Embed({.module = "candidate_selector." + name + "_codebook",
                      .vocabulary = spec.shape.vocabulary,
                      .width = spec.selector_rank,
                      .bare = true});
  };
  const CodebookPorts ports = {codebook("predecessor"), codebook("successor")};
  net.AddPass({.wanted = {ports.as_predecessors, ports.as_successors},
               .max_rows = rows.blocks + rows.guesses * spec.candidates});
  return ports;
}

}  // namespace outrider::dflash
