#include "runtime/models/decoder.h"

#include <fmt/core.h>

#include "outrider/error.h"
#include "outrider/model.h"

namespace outrider::models {

void Decoder::Embedding(const CommonKeys& keys, float scale) {
  context_ = keys.context;
  stream_ = net_.Embed({layout_.embedding, keys.vocabulary, keys.hidden, scale});
}

nn::Layer Decoder::NextLayer() {
  const auto index = static_cast<int>(taps_.size());
  taps_.push_back(stream_);
  if (diverted_ && diverted_->first == index) return diverted_->second;
  return {net_, fmt::format("{}layers.{}.", layout_.body, index), stream_};
}

void Decoder::Head(const CommonKeys& keys, float logit_scale, float soft_cap) {
  taps_.push_back(stream_);
  final_state_ = net_.Apply(keys.Norm(layout_.body + "norm"), stream_);
  net_.Apply(nn::OutputHead{.module = layout_.head,
                            .vocabulary = keys.vocabulary,
                            .tied = layout_.tied,
                            .scale = logit_scale,
                            .soft_cap = soft_cap},
             final_state_);
}

nn::Value Decoder::Tap(int number) const {
  if (number == kFinalStateTap) return final_state_;
  if (number >= 0 && number < std::ssize(taps_)) return taps_[number];
  throw Error(fmt::format("cannot tap layer {} of a model with {}", number, taps_.size() - 1));
}

void AddFeedForward(nn::Layer& layer, const CommonKeys& keys,
                    const std::optional<nn::Experts>& experts, nn::Scale scale) {
  const nn::RmsNorm norm = keys.Norm("post_attention_layernorm");
  if (experts) return layer.Residual(norm, *experts, scale);
  layer.Residual(norm, keys.mlp, scale);
}

void PreNormDecoder(const CommonKeys& keys, Decoder& net, const ExpertsOfLayer& experts_of) {
  net.Embedding(keys);
  for (int index = 0; index < keys.Layers(); ++index) {
    nn::Layer layer = net.NextLayer();
    layer.Residual(keys.Norm("input_layernorm"), keys.Attention(index));
    AddFeedForward(layer, keys, experts_of ? experts_of(index) : std::nullopt);
  }
  net.Head(keys);
}

}  // namespace outrider::models
