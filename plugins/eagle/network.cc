#include "network.h"

#include <array>
#include <string>
#include <vector>

namespace outrider::eagle {
namespace {

nn::RmsNorm Norm(const HeadSpec& spec, const std::string& module) {
  return {module, {spec.shape.norm_epsilon}};
}

nn::Attention AttentionOf(const ModelShape& shape, int layer) {
  const AttentionShape& heads = shape.attention;
  nn::Attention block = {"self_attn", heads.heads, heads.kv_heads, heads.head_dim, shape.hidden};
  block.rope = heads.rope;
  block.window = heads.windows[layer];
  block.qkv_bias = shape.qkv_bias;
  block.output_bias = shape.output_bias;
  if (shape.qk_norm) block.qk_norm = {shape.norm_epsilon};
  block.separate_queries = true;
  return block;
}

// EAGLE-3 reduces the taps to one state, after a norm over all of them or over each.
nn::Value Feature(const HeadSpec& spec, nn::Value taps, nn::Builder& net) {
  if (!spec.is_eagle3 || !spec.has_fc) return taps;
  if (spec.norm_before_fc) taps = net.Apply(Norm(spec, spec.prefix + "input_norm"), taps);
  if (spec.fc_norm) {
    std::vector<nn::Value> parts(spec.taps.size());
    for (int tap = 0; tap < std::ssize(parts); ++tap) {
      parts[tap] = net.Apply(Norm(spec, spec.prefix + "fc_norm." + std::to_string(tap)),
                             net.Columns(taps, tap * spec.target_hidden, spec.target_hidden));
    }
    taps = net.Concatenate(parts);
  }
  return net.Apply(nn::Projection{spec.prefix + "fc", spec.shape.hidden, spec.fc_bias}, taps);
}

// Mixes the token into the feature: EAGLE-3 through the first attention, and EAGLE-1 before it.
// Returns the residual stream after that attention.
nn::Value Mix(const HeadSpec& spec, nn::Value token, nn::Value feature, nn::Builder& net) {
  nn::Value stream = feature;
  nn::Layer layer(net, spec.Layer(0), stream);
  nn::Value in;
  if (spec.is_eagle3) {
    const std::array normed = {layer.Apply(Norm(spec, "input_layernorm"), token),
                               layer.Apply(Norm(spec, "hidden_norm"), feature)};
    in = net.Concatenate(normed);
    if (spec.norm_before_residual) stream = normed[1];
  } else {
    in = stream = net.Apply(nn::Projection{spec.prefix + "fc", spec.shape.hidden, spec.fc_bias},
                            net.Concatenate(std::array{token, feature}));
  }
  return net.Add(stream, layer.Apply(AttentionOf(spec.shape, 0), in));
}

}  // namespace

heads::Ports BuildNetwork(const HeadSpec& spec, nn::Builder& net) {
  const ModelShape& shape = spec.shape;
  heads::Ports ports = {.taps = net.Input(spec.TapWidth())};
  ports.feature = Feature(spec, ports.taps, net);
  const nn::Value token = net.Embed(
      {spec.own_embedding ? spec.prefix + "embed_tokens" : "", shape.vocabulary, shape.hidden});

  nn::Value stream = Mix(spec, token, ports.feature, net);
  for (int index = 0; index < shape.Layers(); ++index) {
    nn::Layer layer(net, spec.Layer(index), stream);
    if (index > 0) layer.Residual(Norm(spec, "input_layernorm"), AttentionOf(shape, index));
    layer.Residual(Norm(spec, "post_attention_layernorm"),
                   nn::GatedMlp{"mlp", shape.intermediate, nn::Activation::kSilu, shape.mlp_bias});
  }
  const nn::Value state =
      spec.is_eagle3 ? net.Apply(Norm(spec, spec.prefix + "norm"), stream) : stream;
  ports.next_feature = spec.norm_output ? state : stream;
  ports.logits =
      net.Apply(nn::OutputHead{spec.own_output ? "lm_head" : "", spec.draft_vocabulary}, state);

  // What only training needs, and what config.json turns off.
  for (const char* name : {"d2t", "t2d", "verifier_"}) net.LeaveUnused(name);
  net.LeaveUnused(spec.prefix + "input_norm.weight");
  if (!spec.has_fc) net.LeaveUnused(spec.prefix + "fc.");
  return ports;
}

}  // namespace outrider::eagle
