#include <fmt/core.h>

#include "outrider/error.h"
#include "runtime/network/expansions.h"

namespace outrider::nn {
namespace {

void CheckSizes(const DeltaNet& block) {
  if (block.key_heads < 1 || block.value_heads < 1 || block.value_heads % block.key_heads != 0) {
    throw Error(fmt::format("{}: {} value heads cannot share {} key heads evenly", block.module,
                            block.value_heads, block.key_heads));
  }
  for (const int width : {block.key_dim, block.value_dim}) {
    if (width >= 8 && width <= kDeltaHead && width % 8 == 0) continue;
    throw Error(fmt::format("{}: a head's width must be a multiple of 8 up to {}, not {}",
                            block.module, kDeltaHead, width));
  }
  if (block.taps < 1 || block.taps > kWindowRows + 1) {
    throw Error(fmt::format("{}: the convolution must have 1 to {} taps, not {}", block.module,
                            kWindowRows + 1, block.taps));
  }
}

// This rank's queries, keys and values in a tensor that has `each` entries for every channel.
std::vector<WeightModule> OwnChannels(const std::string& name, const DeltaShape& own,
                                      const Shard& shard, int each) {
  const int stored = own.Channels() * shard.ranks * each;
  if (shard.ranks == 1) return {{name, stored}};
  std::vector<WeightModule> parts;
  int first = 0;
  for (const int width : {own.KeyWidth() * each, own.KeyWidth() * each, own.ValueWidth() * each}) {
    const int before = first + shard.rank * width;
    parts.push_back({name, width, {before, stored - before - width}});
    first += shard.ranks * width;
  }
  return parts;
}

}  // namespace

// Each rank has some key heads, and the value heads that share them.
Value Expand(Blueprint& net, const DeltaNet& block, Value in) {
  CheckSizes(block);
  const Shard& shard = net.settings.shard;
  const DeltaShape own = {shard.Share(block.module + "'s key heads", block.key_heads),
                          block.value_heads / shard.ranks,
                          block.key_dim,
                          block.value_dim,
                          block.taps,
                          net.settings.activation_type};
  if (net.summary.recurrent_layers > 0 && own != net.delta_shape) {
    throw Error(block.module + ": all of a model's DeltaNet blocks must have the same sizes");
  }
  net.delta_shape = own;
  const auto name = [&](const char* part) { return block.module + part; };
  const auto by_head = [&](const char* part) {
    return OwnOutputs(net, name(part), block.value_heads);
  };

  std::vector<WeightModule> modules = OwnChannels(name(".in_proj_qkv"), own, shard, 1);
  modules.push_back(OwnOutputs(net, name(".in_proj_z"), own.ValueWidth() * shard.ranks));
  const Value projected = Project(net, modules, /*has_bias=*/false, in);

  net.delta_gates.push_back({{by_head(".in_proj_a"), by_head(".in_proj_b")}, in.width});
  BiasOf(net, net.delta_gates.back().modules, /*has_bias=*/false);
  net.summary.layer_parameters += int64_t{2} * block.value_heads * in.width;

  const op::DeltaRule rule = {
      .layer = net.summary.recurrent_layers++,
      .convolution = net.AddVector({OwnChannels(name(".conv1d"), own, shard, block.taps),
                                    ".weight",
                                    0,
                                    {int64_t{own.Channels()} * shard.ranks, 1, block.taps}}),
      .decay_logs = net.AddVector({{by_head("")}, ".A_log"}),
      .decay_biases = net.AddVector({{by_head("")}, ".dt_bias"}),
      .norm = net.AddVector({{{name(".norm"), block.value_dim}}, ".weight"}),
      .norm_epsilon = block.epsilon};
  const Value mixed = net.Emit({rule, projected, net.NewValue(own.ValueWidth()), in});
  return Merge(net, {name(".out_proj"), in.width}, mixed);
}

}  // namespace outrider::nn
