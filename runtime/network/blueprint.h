#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/internal/model.h"
#include "outrider/model_shape.h"
#include "outrider/quantizer.h"
#include "runtime/delta_rule.h"
#include "runtime/network/kv_format.h"
#include "runtime/network/operation.h"
#include "runtime/network/padded_heads.h"
#include "runtime/parallel/shard.h"

namespace outrider::nn {

// What a network is built for.
struct BuildSettings {
  Shard shard;
  DType activation_type = DType::kFloat32;
  // Whether attention heads are widened to what the GPU runs, which needs float weights.
  bool pads_heads = false;
  KvFormat kv;
  WindowOptions windows;
};

// Norm weights or biases: the tensor with this ending of each module, end to end.
struct WeightVector {
  std::vector<WeightModule> modules;
  std::string ending;
  // Added to every element.
  float offset = 0;
  // Set for a tensor with more dimensions, whose elements the modules count as outputs.
  std::vector<int64_t> shape;
  // Multiplies every element, after the offset.
  float factor = 1;
};

int OutputsOf(const WeightStack& stack);

// Where a value lies.
struct Place {
  int width = 0;
  // The value among whose columns it lies, if any.
  int whole = kNone;
  int first_column = 0;
  bool is_input = false;
  // Of float32.
  bool is_logits = false;
  // For each row of a pass: more than 1 between the products of experts.
  int lines = 1;
};

// Of Attention blocks, of those that look ahead, and of TargetAttention blocks.
enum class CacheKind { kPlain, kLooksAhead, kTargets };

struct LastCacheLayers {
  const std::optional<CacheLayer>& Of(bool has_window) const {
    return has_window ? with_window : without;
  }

  std::optional<CacheLayer> with_window;
  std::optional<CacheLayer> without;
};

// One Experts block.
struct Mixture {
  Experts block;
  // With the shared expert's gate.
  WeightStack router;
  // Its gate and up, and then its down, among Blueprint::matrices.
  int first_matrix = 0;
};

// One rank's part of a network, as its Definition gives it: all that it loads, keeps and runs. The
// memory plan and the loader both go by this. Plain data.
struct Blueprint {
  // These add to the lists.
  Value NewValue(int width, int lines = 1);
  Value Columns(Value whole, int first, int count);
  int AddVector(WeightVector vector);
  // Layers that differ only in their windows share a pool. `shape` has this layer's alone.
  CacheLayer AddCacheLayer(const AttentionShape& shape, CacheKind kind);
  // Returns its `out`.
  Value Emit(const Operation& operation);

  // Gives a head that it copies the name, the scale and the cap that it has in the `target`'s
  // blueprint.
  void NameCopiedHead(const Blueprint& target);

  BuildSettings settings;

  // For the quantizer.
  std::vector<WeightStack> matrices;
  // Embeddings and output heads.
  std::vector<WeightStack> tables;
  // Those whose module is the tensor's whole name.
  std::vector<int> bare_tables;
  // The table of an output head that is not an embedding too.
  int own_head = kNone;
  // Whether that is read from the target's checkpoint, and its OutputHead::quantizer.
  bool copies_head = false;
  const google::protobuf::Any* head_quantizer = nullptr;
  std::vector<WeightVector> vectors;
  // The tensors of StoredScale blocks.
  std::vector<std::string> scalars;
  // Each DeltaNet's in_proj_a and in_proj_b, which are never quantized.
  std::vector<WeightStack> delta_gates;
  std::vector<Mixture> mixtures;
  // Of each of those, the experts that this rank has a part of, or all of.
  IndexRange own_experts;
  // A stored bias of these must be zero.
  std::vector<WeightModule> unbiased;
  // By tensor name.
  std::map<std::string, HeadPadding> padded;
  std::vector<std::string> unused_prefixes;
  Embedding embedding;

  // Their FP8 scales are all 1 here, and are read with the weights.
  std::vector<AttentionShape> caches;
  std::vector<CacheKind> cache_kinds;
  LastCacheLayers last_cache_layers;
  // The attention module of each layer that is kept in FP8.
  std::vector<std::pair<CacheLayer, std::string>> fp8_layers;
  // Of every recurrent layer.
  DeltaShape delta_shape;
  // By Value::id.
  std::vector<Place> places;
  std::vector<Operation> operations;
  std::vector<Pass> passes;

  // Of the whole network, as far as its blocks tell.
  ModelShape summary;
  // Among summary.Layers().
  int last_attention_layer = kNone;
};

}  // namespace outrider::nn
