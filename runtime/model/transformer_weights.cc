#include "runtime/model/transformer_weights.h"

#include <algorithm>
#include <string>

#include "outrider/error.h"
#include "outrider/operations.h"
#include "runtime/float_formats.h"
#include "runtime/model/dense_loader.h"

namespace outrider {
namespace {

std::string LayerPrefix(int layer) { return "model.layers." + std::to_string(layer) + "."; }

class WeightReader {
 public:
  WeightReader(Device& device, const ModelShape& shape, const Checkpoint& checkpoint,
               Quantizer& matrices, const PassLimits& limits)
      : ops_(device.Ops()),
        shape_(shape),
        checkpoint_(checkpoint),
        matrices_(matrices),
        head_use_{device.RowBucket(limits.logit_rows), true} {}

  DeviceArray<float> Norm(const std::string& module, int size) const {
    const StoredTensor tensor = checkpoint_.GetFloats(module + ".weight", {size});
    return ops_.LoadVector({&tensor, 1});
  }

  std::unique_ptr<DenseLinear> TokenTable(const std::string& module) const {
    return DenseLoader(ops_, head_use_)
        .LoadDense({checkpoint_, {{{module, shape_.vocabulary}}, shape_.hidden}});
  }

  LayerWeights Layer(int index) const {
    const std::string layer = LayerPrefix(index);
    const LayerStacks stacks(shape_, index);
    LayerWeights weights;
    weights.attention_norm = Norm(layer + "input_layernorm", shape_.hidden);
    weights.qkv = Project(stacks.qkv, shape_.qkv_bias);
    if (shape_.qk_norm) {
      weights.query_norm = Norm(layer + "self_attn.q_norm", shape_.attention.head_dim);
      weights.key_norm = Norm(layer + "self_attn.k_norm", shape_.attention.head_dim);
    }
    weights.output = Project(stacks.output, shape_.output_bias);
    weights.mlp_norm = Norm(layer + "post_attention_layernorm", shape_.hidden);
    weights.gate_up = Project(stacks.gate_up, shape_.mlp_bias);
    weights.down = Project(stacks.down, shape_.mlp_bias);
    return weights;
  }

 private:
  Projection Project(const WeightStack& stack, bool has_bias) const {
    Projection projection = {matrices_.Load({checkpoint_, stack})};
    if (has_bias) {
      std::vector<StoredTensor> parts;
      parts.reserve(stack.modules.size());
      for (const WeightModule& module : stack.modules) {
        parts.push_back(checkpoint_.GetFloats(module.name + ".bias", {module.outputs}));
      }
      projection.bias = ops_.LoadVector(parts);
    } else {
      for (const WeightModule& module : stack.modules) RefuseBias(module);
    }
    return projection;
  }

  // Some quantizing tools store a bias of zeros where the model has none.
  void RefuseBias(const WeightModule& module) const {
    const std::string name = module.name + ".bias";
    if (!checkpoint_.Has(name)) return;
    const StoredTensor bias = checkpoint_.GetFloats(name, {module.outputs});
    if (std::ranges::count(JoinAsFloats({&bias, 1}), 0.0F) == module.outputs) return;
    throw Error("tensor " + name + " is not zero, but config.json gives that layer no bias");
  }

  Operations& ops_;
  const ModelShape& shape_;
  const Checkpoint& checkpoint_;
  Quantizer& matrices_;
  LinearUse head_use_;
};

}  // namespace

LayerStacks::LayerStacks(const ModelShape& shape, int layer) {
  const std::string attention = LayerPrefix(layer) + "self_attn.";
  const std::string mlp = LayerPrefix(layer) + "mlp.";
  const AttentionShape& heads = shape.attention;
  qkv = {{{attention + "q_proj", heads.QueryWidth()},
          {attention + "k_proj", heads.KvWidth()},
          {attention + "v_proj", heads.KvWidth()}},
         shape.hidden};
  output = {{{attention + "o_proj", shape.hidden}}, heads.QueryWidth()};
  gate_up = {{{mlp + "gate_proj", shape.intermediate}, {mlp + "up_proj", shape.intermediate}},
             shape.hidden};
  down = {{{mlp + "down_proj", shape.hidden}}, shape.intermediate};
}

std::vector<WeightStack> AllLayerStacks(const ModelShape& shape) {
  std::vector<WeightStack> all;
  for (int layer = 0; layer < shape.Layers(); ++layer) {
    const LayerStacks stacks(shape, layer);
    all.insert(all.end(), {stacks.qkv, stacks.output, stacks.gate_up, stacks.down});
  }
  return all;
}

TransformerWeights::TransformerWeights(Device& device, const ModelShape& shape,
                                       const Checkpoint& checkpoint,
                                       std::unique_ptr<Quantizer> layer_loader,
                                       const PassLimits& limits)
    : loader(std::move(layer_loader)) {
  const WeightReader reader(device, shape, checkpoint, *loader, limits);
  // A tied checkpoint may keep its one table under either name.
  const bool only_head = shape.tied_embedding && !checkpoint.Has("model.embed_tokens.weight") &&
                         checkpoint.Has("lm_head.weight");
  embedding = reader.TokenTable(only_head ? "lm_head" : "model.embed_tokens");
  for (int index = 0; index < shape.Layers(); ++index) layers.push_back(reader.Layer(index));
  final_norm = reader.Norm("model.norm", shape.hidden);
  if (!shape.tied_embedding) untied_head = reader.TokenTable("lm_head");
}

}  // namespace outrider
