#include "head_weights.h"

#include <algorithm>
#include <iterator>
#include <string>

#include "outrider/operations.h"
#include "outrider/tensor_log.h"
#include "padded_heads.h"

namespace outrider::eagle {
namespace {

WeightStack FcStack(const HeadSpec& spec) {
  return {{{spec.prefix + "fc", spec.shape.hidden}},
          spec.is_eagle3 ? spec.TapWidth() : 2 * spec.shape.hidden};
}

struct LayerStacks {
  LayerStacks(const HeadSpec& spec, int layer) {
    const std::string attention = spec.Layer(layer) + "self_attn.";
    const std::string mlp = spec.Layer(layer) + "mlp.";
    const ModelShape& shape = spec.shape;
    const int queries = shape.attention.QueryWidth();
    const int keys = shape.attention.KvWidth();
    const int inputs = spec.is_eagle3 && layer == 0 ? 2 * shape.hidden : shape.hidden;
    query = {{{attention + "q_proj", queries}}, inputs};
    key_value = {{{attention + "k_proj", keys}, {attention + "v_proj", keys}}, inputs};
    output = {{{attention + "o_proj", shape.hidden}}, queries};
    gate_up = {{{mlp + "gate_proj", shape.intermediate}, {mlp + "up_proj", shape.intermediate}},
               shape.hidden};
    down = {{{mlp + "down_proj", shape.hidden}}, shape.intermediate};
  }

  WeightStack query;
  WeightStack key_value;
  WeightStack output;
  WeightStack gate_up;
  WeightStack down;
};

std::vector<WeightStack> AllStacks(const HeadSpec& spec) {
  std::vector<WeightStack> all;
  if (spec.has_fc) all.push_back(FcStack(spec));
  for (int layer = 0; layer < spec.shape.Layers(); ++layer) {
    const LayerStacks stacks(spec, layer);
    all.insert(all.end(),
               {stacks.query, stacks.key_value, stacks.output, stacks.gate_up, stacks.down});
  }
  return all;
}

class WeightReader {
 public:
  WeightReader(const HeadSpec& spec, const Checkpoint& tensors, Operations& ops, Quantizer& loader)
      : spec_(spec),
        tensors_(tensors, spec.stored_head_dim, spec.shape.attention.head_dim),
        ops_(ops),
        loader_(loader) {}

  // The tensors with this ending of all `modules`, end to end.
  DeviceArray<float> Vector(const std::vector<WeightModule>& modules, const char* ending) const {
    std::vector<StoredTensor> parts;
    parts.reserve(modules.size());
    for (const WeightModule& module : modules) {
      parts.push_back(tensors_.GetFloats(module.name + ending, {module.outputs}));
    }
    return ops_.LoadVector(parts);
  }

  DeviceArray<float> Norm(const std::string& module, int size) const {
    return Vector({{module, size}}, ".weight");
  }

  DeviceArray<float> TapNorm() const {
    if (spec_.norm_before_fc) return Norm(spec_.prefix + "input_norm", spec_.TapWidth());
    if (!spec_.fc_norm) return {};
    std::vector<WeightModule> modules(spec_.taps.size());
    for (size_t tap = 0; tap < modules.size(); ++tap) {
      modules[tap] = {spec_.prefix + "fc_norm." + std::to_string(tap), spec_.target_hidden};
    }
    return Vector(modules, ".weight");
  }

  std::unique_ptr<DenseLinear> Table(const std::string& name, int rows,
                                     const LinearUse& use) const {
    const StoredTensor tensor = tensors_.GetFloats(name, {rows, spec_.shape.hidden});
    return ops_.LoadMatrix({&tensor, 1}, use);
  }

  Projection Project(const WeightStack& stack, bool has_bias) const {
    return {loader_.Load({tensors_, stack}),
            has_bias ? Vector(stack.modules, ".bias") : DeviceArray<float>()};
  }

  LayerWeights Layer(int index) const {
    const ModelShape& shape = spec_.shape;
    const std::string layer = spec_.Layer(index);
    const LayerStacks stacks(spec_, index);
    LayerWeights weights;
    if (spec_.is_eagle3 || index > 0) {
      weights.attention_norm = Norm(layer + "input_layernorm", shape.hidden);
    }
    weights.query = loader_.Load({tensors_, stacks.query});
    weights.key_value = loader_.Load({tensors_, stacks.key_value});
    if (shape.qkv_bias) {
      const std::vector<WeightModule>& kv = stacks.key_value.modules;
      weights.qkv_bias = Vector({stacks.query.modules[0], kv[0], kv[1]}, ".bias");
    }
    if (shape.qk_norm) {
      weights.query_norm = Norm(layer + "self_attn.q_norm", shape.attention.head_dim);
      weights.key_norm = Norm(layer + "self_attn.k_norm", shape.attention.head_dim);
    }
    weights.output = Project(stacks.output, shape.output_bias);
    weights.mlp_norm = Norm(layer + "post_attention_layernorm", shape.hidden);
    weights.gate_up = Project(stacks.gate_up, shape.mlp_bias);
    weights.down = Project(stacks.down, shape.mlp_bias);
    return weights;
  }

 private:
  const HeadSpec& spec_;
  PaddedHeads tensors_;
  Operations& ops_;
  Quantizer& loader_;
};

// What only training needs, and what config.json turns off.
bool IsSpare(const HeadSpec& spec, const std::string& name) {
  return name == "d2t" || name == "t2d" || name.starts_with("verifier_") ||
         name == spec.prefix + "input_norm.weight" ||
         (!spec.has_fc && name.starts_with(spec.prefix + "fc."));
}

void RequireAllRead(const HeadSpec& spec, const std::string& head,
                    std::vector<std::string> unread) {
  // ReadHeadSpec has found these equal to the target's, and ReadTargetIds reads the map.
  std::erase(unread, spec.prefix + "embed_tokens.weight");
  std::erase(unread, "lm_head.weight");
  if (spec.MapsVocabulary()) {
    std::erase(unread, "d2t");
    std::erase(unread, "t2d");
  }
  const auto is_spare = [&](const std::string& name) { return IsSpare(spec, name); };
  std::vector<std::string> spare;
  std::ranges::copy_if(unread, std::back_inserter(spare), is_spare);
  std::erase_if(unread, is_spare);
  RefuseUnreadTensors(head, std::move(unread));
  NameUnusedTensors(head, spare);
}

}  // namespace

MemoryNeeds HeadWeights::Needs(const HeadSpec& spec, ModelSource& source, const HeadRows& rows,
                               const DeviceSizes& sizes) {
  const ModelShape& shape = spec.shape;
  const size_t hidden = shape.hidden;
  const size_t table_rows =
      (spec.own_embedding ? shape.vocabulary : 0) + (spec.own_output ? spec.draft_vocabulary : 0);
  // Norms and biases, as if it had them all.
  const size_t layer_floats = 4 * hidden + shape.attention.QkvWidth() +
                              size_t{2} * (shape.attention.head_dim + shape.intermediate);
  const size_t floats = spec.TapWidth() + 3 * hidden + shape.Layers() * layer_floats;
  MemoryNeeds needs =
      source.MatrixNeeds(AllStacks(spec), {sizes.RowBucket(rows.observed)}, shape.stored_type);
  needs.weight_bytes +=
      table_rows * hidden * sizes.WeightBytes(shape.stored_type) + floats * sizeof(float);
  return needs;
}

HeadWeights::HeadWeights(const HeadSpec& spec, ModelSource& source, const HeadRows& rows,
                         Device& device)
    : loader(source.MatrixLoader(device, AllStacks(spec), {device.RowBucket(rows.observed)},
                                 spec.shape.stored_type)) {
  const TensorLog read;
  const std::unique_ptr<Checkpoint> tensors = read.Watch(source.OpenCheckpoint());
  const WeightReader reader(spec, *tensors, device.Ops(), *loader);
  if (spec.own_embedding) {
    embedding = reader.Table(spec.prefix + "embed_tokens.weight", spec.shape.vocabulary, {1});
  }
  tap_norm = reader.TapNorm();
  if (spec.has_fc) fc = reader.Project(FcStack(spec), spec.fc_bias);
  for (int index = 0; index < spec.shape.Layers(); ++index) layers.push_back(reader.Layer(index));
  if (spec.is_eagle3) {
    hidden_norm = reader.Norm(spec.Layer(0) + "hidden_norm", spec.shape.hidden);
    final_norm = reader.Norm(spec.prefix + "norm", spec.shape.hidden);
  }
  if (spec.own_output) {
    output = reader.Table("lm_head.weight", spec.draft_vocabulary,
                          {device.RowBucket(rows.drafted), true});
  }
  RequireAllRead(spec, source.Name(), read.Unread(tensors->Names()));
}

}  // namespace outrider::eagle
