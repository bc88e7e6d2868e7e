#include "runtime/model/transformer_weights.h"

#include <string>

#include "outrider/operations.h"

namespace outrider {
namespace {

class WeightReader {
 public:
  WeightReader(Device& device, const ModelShape& shape, const Checkpoint& checkpoint,
               Quantizer* quantizer, const PassLimits& limits)
      : ops_(device.Ops()),
        shape_(shape),
        checkpoint_(checkpoint),
        quantizer_(quantizer),
        layer_use_{device.RowBucket(limits.rows)},
        head_use_{device.RowBucket(limits.logit_rows), true} {}

  DeviceArray<float> Norm(const std::string& module, int size) const {
    const StoredTensor tensor = checkpoint_.GetFloats(module + ".weight", {size});
    return ops_.LoadVector({&tensor, 1});
  }

  std::unique_ptr<DenseLinear> TokenTable(const std::string& module) const {
    return Dense({{module, shape_.vocabulary}}, shape_.hidden, head_use_);
  }

  LayerWeights Layer(int index) const {
    const std::string layer = "model.layers." + std::to_string(index) + ".";
    const std::string attention = layer + "self_attn.";
    const std::string mlp = layer + "mlp.";
    const AttentionShape& heads = shape_.attention;
    LayerWeights weights;
    weights.attention_norm = Norm(layer + "input_layernorm", shape_.hidden);
    weights.qkv = Project({{attention + "q_proj", heads.QueryWidth()},
                           {attention + "k_proj", heads.KvWidth()},
                           {attention + "v_proj", heads.KvWidth()}},
                          shape_.hidden, shape_.qkv_bias);
    if (shape_.qk_norm) {
      weights.query_norm = Norm(attention + "q_norm", heads.head_dim);
      weights.key_norm = Norm(attention + "k_norm", heads.head_dim);
    }
    weights.output =
        Project({{attention + "o_proj", shape_.hidden}}, heads.QueryWidth(), shape_.output_bias);
    weights.mlp_norm = Norm(layer + "post_attention_layernorm", shape_.hidden);
    weights.gate_up =
        Project({{mlp + "gate_proj", shape_.intermediate}, {mlp + "up_proj", shape_.intermediate}},
                shape_.hidden, shape_.mlp_bias);
    weights.down =
        Project({{mlp + "down_proj", shape_.hidden}}, shape_.intermediate, shape_.mlp_bias);
    return weights;
  }

 private:
  std::unique_ptr<DenseLinear> Dense(const std::vector<WeightModule>& modules, int inputs,
                                     const LinearUse& use) const {
    std::vector<StoredTensor> parts;
    parts.reserve(modules.size());
    for (const WeightModule& module : modules) {
      parts.push_back(checkpoint_.GetFloats(module.name + ".weight", {module.outputs, inputs}));
    }
    return ops_.LoadMatrix(parts, use);
  }

  Projection Project(const std::vector<WeightModule>& modules, int inputs, bool has_bias) const {
    Projection projection;
    if (quantizer_ != nullptr) {
      projection.matrix = quantizer_->Load({checkpoint_, modules, inputs, layer_use_});
    } else {
      projection.matrix = Dense(modules, inputs, layer_use_);
    }
    if (has_bias) {
      std::vector<StoredTensor> parts;
      parts.reserve(modules.size());
      for (const WeightModule& module : modules) {
        parts.push_back(checkpoint_.GetFloats(module.name + ".bias", {module.outputs}));
      }
      projection.bias = ops_.LoadVector(parts);
    }
    return projection;
  }

  Operations& ops_;
  const ModelShape& shape_;
  const Checkpoint& checkpoint_;
  Quantizer* quantizer_;
  LinearUse layer_use_;
  LinearUse head_use_;
};

}  // namespace

TransformerWeights::TransformerWeights(Device& device, const ModelShape& shape,
                                       const Checkpoint& checkpoint,
                                       std::unique_ptr<Quantizer> layer_quantizer,
                                       const PassLimits& limits)
    : quantizer(std::move(layer_quantizer)) {
  const WeightReader reader(device, shape, checkpoint, quantizer.get(), limits);
  // A tied checkpoint may keep its one table under either name.
  const bool only_head = shape.tied_embedding && !checkpoint.Has("model.embed_tokens.weight") &&
                         checkpoint.Has("lm_head.weight");
  embedding = reader.TokenTable(only_head ? "lm_head" : "model.embed_tokens");
  for (int index = 0; index < shape.Layers(); ++index) layers.push_back(reader.Layer(index));
  final_norm = reader.Norm("model.norm", shape.hidden);
  if (!shape.tied_embedding) untied_head = reader.TokenTable("lm_head");
}

}  // namespace outrider
