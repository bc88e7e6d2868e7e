#include "runtime/network/expansions.h"

namespace outrider::nn {

Value GatedShare(Blueprint& net, const GatedMlp& block, Value in) {
  if (net.summary.intermediate == 0) {
    net.summary.intermediate = block.intermediate;
    net.summary.mlp_bias = block.bias;
  }
  const Value gate_up = Project(net,
                                {OwnOutputs(net, block.module + ".gate_proj", block.intermediate),
                                 OwnOutputs(net, block.module + ".up_proj", block.intermediate)},
                                block.bias, in);
  return net.Emit({op::Gate{block.activation}, gate_up, net.NewValue(gate_up.width / 2)});
}

Value Expand(Blueprint& net, const GatedMlp& block, Value in) {
  return Merge(net, {block.module + ".down_proj", in.width, block.bias},
               GatedShare(net, block, in));
}

}  // namespace outrider::nn
