#include "runtime/model/transformer_weights.h"

#include <algorithm>
#include <string>

#include "outrider/error.h"
#include "outrider/operations.h"
#include "runtime/float_formats.h"
#include "runtime/log/long_task.h"
#include "runtime/model/dense_loader.h"

namespace outrider {
namespace {

class WeightReader {
 public:
  WeightReader(Device& device, const Shard& shard, const Checkpoint& checkpoint,
               Quantizer& matrices, const PassLimits& limits, LongTask& progress)
      : ops_(device.Ops()),
        shard_(shard),
        shape_(shard.whole),
        checkpoint_(checkpoint),
        matrices_(matrices),
        progress_(progress),
        head_use_{device.RowBucket(limits.logit_rows), true} {}

  DeviceArray<float> Norm(const std::string& module, int size) const {
    const StoredTensor tensor = checkpoint_.GetFloats(module + ".weight", {size});
    return ops_.LoadVector({&tensor, 1});
  }

  std::unique_ptr<DenseLinear> TokenTable(const WeightStack& stack) const {
    auto table = DenseLoader(ops_, head_use_).LoadDense({checkpoint_, stack});
    progress_.Advance(1);
    return table;
  }

  LayerWeights Layer(int index) const {
    const std::string layer = "model.layers." + std::to_string(index) + ".";
    const LayerStacks stacks = shard_.Stacks(index);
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

  // Some quantizing tools store a bias of zeros where the model has none.
  void RefuseBias(const WeightModule& module) const {
    const std::string name = module.name + ".bias";
    if (!checkpoint_.Has(name)) return;
    const StoredTensor bias = Bias(module);
    if (std::ranges::count(JoinAsFloats({&bias, 1}), 0.0F) == module.outputs) return;
    throw Error("tensor " + name + " is not zero, but config.json gives that layer no bias");
  }

 private:
  Projection Project(const WeightStack& stack, bool has_bias) const {
    Projection projection = {matrices_.Load({checkpoint_, stack})};
    progress_.Advance(std::ssize(stack.modules));
    if (has_bias) {
      std::vector<StoredTensor> parts;
      parts.reserve(stack.modules.size());
      for (const WeightModule& module : stack.modules) parts.push_back(Bias(module));
      projection.bias = ops_.LoadVector(parts);
    } else {
      for (const WeightModule& module : stack.modules) RefuseBias(module);
    }
    return projection;
  }

  StoredTensor Bias(const WeightModule& module) const {
    const Cut& cut = module.output_cut;
    return checkpoint_.GetFloats(module.name + ".bias", {cut.Stored(module.outputs)})
        .Part({cut.before, module.outputs}, {0, 1});
  }

  Operations& ops_;
  const Shard& shard_;
  const ModelShape& shape_;
  const Checkpoint& checkpoint_;
  Quantizer& matrices_;
  LongTask& progress_;
  LinearUse head_use_;
};

bool HasOwnHead(const Shard& shard) { return !shard.whole.tied_embedding || shard.ranks > 1; }

int64_t CountMatrices(const Shard& shard) {
  int64_t count = (shard.rank == 0 ? 1 : 0) + (HasOwnHead(shard) ? 1 : 0);
  for (const WeightStack& stack : shard.AllStacks()) count += std::ssize(stack.modules);
  return count;
}

}  // namespace

TransformerWeights::TransformerWeights(Device& device, const Shard& shard,
                                       const Checkpoint& checkpoint,
                                       std::unique_ptr<Quantizer> layer_loader,
                                       const PassLimits& limits, const std::string& task)
    : loader(std::move(layer_loader)) {
  const ModelShape& shape = shard.whole;
  LongTask progress(task, CountMatrices(shard), "matrices");
  const WeightReader reader(device, shard, checkpoint, *loader, limits, progress);
  // A tied checkpoint may keep its one table under either name.
  const bool only_head = shape.tied_embedding && !checkpoint.Has("model.embed_tokens.weight") &&
                         checkpoint.Has("lm_head.weight");
  const std::string table = only_head ? "lm_head" : "model.embed_tokens";
  if (shard.rank == 0) embedding = reader.TokenTable({{{table, shape.vocabulary}}, shape.hidden});
  for (int index = 0; index < shape.Layers(); ++index) layers.push_back(reader.Layer(index));
  final_norm = reader.Norm("model.norm", shape.hidden);
  reader.RefuseBias({"lm_head", shape.vocabulary});
  if (!HasOwnHead(shard)) return;
  own_head = reader.TokenTable(shard.OutputHead(shape.tied_embedding ? table : "lm_head"));
}

}  // namespace outrider
