#include <fmt/core.h>

#include <algorithm>

#include "outrider/error.h"
#include "runtime/network/expansions.h"

namespace outrider::nn {
namespace {

AttentionShape WholeShape(const Attention& block) {
  AttentionShape shape = {block.heads, block.kv_heads, block.head_dim,
                          block.rope,  {block.window}, block.scale};
  // An angle of zero turns nothing, bit for bit.
  if (shape.rope.frequencies.empty()) shape.rope = {std::vector<float>(block.head_dim / 2)};
  return shape;
}

void Summarize(const Attention& block, ModelShape& summary) {
  if (summary.attention.Layers() > 0) return summary.attention.windows.push_back(block.window);
  summary.attention = WholeShape(block);
  summary.qkv_bias = block.qkv_bias;
  summary.output_bias = block.output_bias;
  summary.qk_norm = block.qk_norm.has_value();
}

Attention WithPaddedHeads(Blueprint& net, Attention block) {
  const HeadPadding padding = {block.head_dim, PaddedHeadDim(block.head_dim)};
  if (padding.padded == padding.stored) return block;
  if (block.value_norm) {
    throw Error(fmt::format("{}: a head_dim of {} cannot be padded to {} if values have a norm",
                            block.module, padding.stored, padding.padded));
  }
  for (const char* tensor : {"q_proj.weight", "q_proj.bias", "k_proj.weight", "k_proj.bias",
                             "v_proj.weight", "v_proj.bias", "q_norm.weight", "k_norm.weight"}) {
    net.padded[block.module + "." + tensor] = padding;
  }
  net.padded[block.module + ".o_proj.weight"] = {padding.stored, padding.padded, true};

  const AttentionShape stored = WholeShape(block);
  block.scale = stored.Scale();
  block.rope = stored.rope;
  // Zeros follow each half of a head, so pairs must span the halves or lie within the first.
  const auto pairs = static_cast<int>(stored.rope.frequencies.size());
  if (2 * pairs == padding.stored) {
    block.rope.frequencies.resize(padding.padded / 2);
  } else if (4 * pairs > padding.stored) {
    throw Error(fmt::format("{}: a head_dim of {}, of which {} rotate, cannot be padded to {}",
                            block.module, padding.stored, 2 * pairs, padding.padded));
  }
  block.head_dim = padding.padded;
  if (block.qk_norm) {
    // The zeros lower a head's mean square by this much, and so lengthen both query and key.
    const float share = static_cast<float>(padding.stored) / static_cast<float>(padding.padded);
    block.qk_norm->epsilon *= share;
    block.scale *= share;
  }
  return block;
}

// With fewer KV heads than ranks, several ranks have the same one.
AttentionShape OwnShape(const Attention& block, const Shard& shard) {
  AttentionShape own = WholeShape(block);
  own.heads = shard.Share(block.module, block.heads);
  own.kv_heads = shard.ranks % block.kv_heads == 0 ? 1 : shard.Share(block.module, block.kv_heads);
  return own;
}

CacheLayer AddToCache(Blueprint& net, const Attention& block, AttentionShape own) {
  const int layer = net.last_attention_layer;
  const CacheKind kind = block.looks_ahead ? CacheKind::kLooksAhead : CacheKind::kPlain;
  if (!net.settings.kv.IsFp8(layer, block.window)) return net.AddCacheLayer(own, kind);
  own.fp8_scales.resize(1);
  return net.fp8_layers.emplace_back(net.AddCacheLayer(own, kind), block.module).first;
}

int HeadNorm(Blueprint& net, const std::string& module, int head_dim, const NormStyle& style) {
  return net.AddVector({{{module, head_dim}}, ".weight", style.weight_offset});
}

Value EmitAttention(Blueprint& net, const Attention& block, Value in) {
  const Shard& shard = net.settings.shard;
  const AttentionShape own = OwnShape(block, shard);
  const auto own_kv = [&](const char* name) {
    const int sharing_ranks = std::max(shard.ranks / block.kv_heads, 1);
    return ModulePart(block.module + name, shard.rank / sharing_ranks, own.KvWidth(),
                      block.kv_heads * block.head_dim);
  };
  const int query_stride = block.head_dim * (block.output_gate ? 2 : 1);
  const WeightModule q = OwnOutputs(net, block.module + ".q_proj", block.heads * query_stride);
  std::vector<WeightModule> all = {q, own_kv(".k_proj")};
  if (!block.keys_as_values) all.push_back(own_kv(".v_proj"));

  const Value qkv = net.NewValue(OutputsOf({all}));
  const Value queries = net.Columns(qkv, 0, q.outputs);
  const Value keys_and_values = net.Columns(qkv, q.outputs, qkv.width - q.outputs);
  if (block.separate_queries) {
    MultiplyInto(net, {{q}, in.width}, in, queries);
    MultiplyInto(net, {{all.begin() + 1, all.end()}, in.width}, in, keys_and_values);
  } else {
    MultiplyInto(net, {all, in.width}, in, qkv);
  }

  op::StoreKv store = {AddToCache(net, block, own), qkv, BiasOf(net, all, block.qkv_bias)};
  if (block.keys_as_values) store.source = KvSource::kKeys;
  if (const std::optional<NormStyle>& style = block.qk_norm) {
    store.query_norm = HeadNorm(net, block.module + ".q_norm", block.head_dim, *style);
    store.key_norm = HeadNorm(net, block.module + ".k_norm", block.head_dim, *style);
    store.norms_values = block.value_norm;
    store.norm_epsilon = style->epsilon;
  }
  net.Emit({store, keys_and_values, queries});
  op::Attend attend = {store.place};
  if (block.sinks)
    attend.sinks = net.AddVector({{OwnOutputs(net, block.module, block.heads)}, ".sinks"});
  const Value attended = net.Emit({attend, queries, net.NewValue(own.QueryWidth())});
  return Merge(net, {block.module + ".o_proj", block.outputs, block.output_bias}, attended);
}

}  // namespace

Value Expand(Blueprint& net, const Attention& block, Value in) {
  net.last_attention_layer = net.summary.Layers();
  Summarize(block, net.summary);
  return EmitAttention(net, net.settings.pads_heads ? WithPaddedHeads(net, block) : block, in);
}

Value Expand(Blueprint& net, const TargetAttention& block, AttentionShape shape, Value in) {
  if (block.heads % shape.kv_heads != 0) {
    throw Error(fmt::format("{}: {} heads cannot share the target's {} KV heads evenly",
                            block.module, block.heads, shape.kv_heads));
  }
  shape.heads = block.heads;
  shape.scale = block.scale;
  const Value queries =
      Project(net, {{block.module + ".q_proj", shape.QueryWidth()}}, /*has_bias=*/false, in);
  op::StoreKv finish = {.place = net.AddCacheLayer(shape, CacheKind::kTargets),
                        .qkv = queries,
                        .source = KvSource::kNone};
  if (const std::optional<NormStyle>& style = block.query_norm) {
    finish.query_norm = HeadNorm(net, block.module + ".q_norm", shape.head_dim, *style);
    finish.norm_epsilon = style->epsilon;
  }
  net.Emit({finish, queries, queries});
  const Value attended = net.Emit({op::Attend{finish.place}, queries, net.NewValue(queries.width)});
  return Merge(net, {block.module + ".o_proj", block.outputs}, attended);
}

}  // namespace outrider::nn
