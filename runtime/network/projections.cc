#include <utility>

#include "runtime/network/expansions.h"

namespace outrider::nn {
namespace {

Value AddBiasOf(Blueprint& net, const std::vector<WeightModule>& modules, bool has_bias,
                Value product) {
  const int bias = BiasOf(net, modules, has_bias);
  return bias == kNone ? product : net.Emit({op::AddBias{bias}, product, product});
}

}  // namespace

WeightModule OwnOutputs(const Blueprint& net, const std::string& module, int outputs) {
  const Shard& shard = net.settings.shard;
  return ModulePart(module, shard.rank, shard.Share(module, outputs), outputs);
}

int BiasOf(Blueprint& net, const std::vector<WeightModule>& modules, bool has_bias) {
  if (has_bias) return net.AddVector({modules, ".bias"});
  net.unbiased.insert(net.unbiased.end(), modules.begin(), modules.end());
  return kNone;
}

void MultiplyInto(Blueprint& net, WeightStack stack, Value in, Value out) {
  for (const WeightModule& module : stack.modules) {
    net.summary.layer_parameters +=
        int64_t{module.output_cut.Stored(module.outputs)} * stack.input_cut.Stored(stack.inputs);
  }
  net.Emit({op::Multiply{static_cast<int>(net.matrices.size())}, in, out});
  net.matrices.push_back(std::move(stack));
}

Value Project(Blueprint& net, const std::vector<WeightModule>& modules, bool has_bias, Value in) {
  int outputs = 0;
  for (const WeightModule& module : modules) outputs += module.outputs;
  const Value out = net.NewValue(outputs);
  MultiplyInto(net, {modules, in.width}, in, out);
  return AddBiasOf(net, modules, has_bias, out);
}

Value MultiplyOwnInputs(Blueprint& net, const Projection& block, Value own) {
  const Shard& shard = net.settings.shard;
  const Value out = net.NewValue(block.outputs);
  const Cut cut = CutAround(shard.rank, own.width, own.width * shard.ranks);
  MultiplyInto(net, {{{block.module, block.outputs}}, own.width, cut}, own, out);
  return out;
}

Value Merge(Blueprint& net, const Projection& block, Value own) {
  const Shard& shard = net.settings.shard;
  if (!shard.CutsInputs(own.width)) {
    const Value joined =
        net.Emit({op::JoinOverRanks{}, own, net.NewValue(own.width * shard.ranks)});
    const Value part =
        Project(net, {OwnOutputs(net, block.module, block.outputs)}, block.bias, joined);
    return net.Emit({op::JoinOverRanks{}, part, net.NewValue(block.outputs)});
  }
  const Value out = MultiplyOwnInputs(net, block, own);
  if (shard.ranks > 1) net.Emit({op::SumOverRanks{}, out, out});
  return AddBiasOf(net, {{block.module, block.outputs}}, block.bias, out);
}

// Every rank has all of it.
Value Expand(Blueprint& net, const Projection& block, Value in) {
  return Project(net, {{block.module, block.outputs}}, block.bias, in);
}

}  // namespace outrider::nn
