#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "outrider/network.h"
#include "runtime/checkpoint/json_field.h"
#include "runtime/models/common_keys.h"
#include "runtime/models/tensor_layout.h"

namespace outrider::models {

// What a family builds a whole model with: an embedding, layers on one residual stream, and a head,
// in that order. It knows where the checkpoint keeps them. Its arguments must outlive it.
class Decoder {
 public:
  Decoder(nn::Builder& net, const TensorLayout& layout) : net_(net), layout_(layout) {}

  void Embedding(const CommonKeys& keys, float scale = 1);
  // Its blocks' modules lie under "layers.N.".
  nn::Layer NextLayer();
  void Head(const CommonKeys& keys, float logit_scale = 1, float soft_cap = 0);
  // For a part of the checkpoint that the model does without, such as a head for drafts.
  void LeaveUnused(std::string prefix) { net_.LeaveUnused(std::move(prefix)); }

  // Has the family build layer `index` into `other`, and so into another network.
  void Divert(int index, const nn::Layer& other) { diverted_.emplace(index, other); }

  // These are for the runtime, once the family is done.

  int Context() const { return context_; }
  // Numbered as in ModelOptions::taps. Throws Error if there is none.
  nn::Value Tap(int number) const;

 private:
  nn::Builder& net_;
  const TensorLayout& layout_;
  int context_ = 0;
  nn::Value stream_;
  std::vector<nn::Value> taps_;
  nn::Value final_state_;
  std::optional<std::pair<int, nn::Layer>> diverted_;
};

struct Family {
  // As config.json names it.
  std::string_view architecture;
  std::string_view model_type;
  // `config` is the text model's part of config.json. Throws Error, naming the key, for one that is
  // wrong, or that asks for what the blocks cannot do.
  void (*build)(const JsonField& config, Decoder& net);
  // The default of tie_word_embeddings.
  bool usually_tied = false;
  // Whether trained weights give activations beyond 65,504.
  bool overflows_float16 = false;
};

// Llama's layers, which several families have with other keys. Those for which `experts_of` gives
// a block have that in place of the MLP.
using ExpertsOfLayer = std::function<std::optional<nn::Experts>(int layer)>;
void PreNormDecoder(const CommonKeys& keys, Decoder& net, const ExpertsOfLayer& experts_of = {});

// The second half of such a layer, whose result is multiplied by `scale`.
void AddFeedForward(nn::Layer& layer, const CommonKeys& keys,
                    const std::optional<nn::Experts>& experts, nn::Scale scale = {});

}  // namespace outrider::models
