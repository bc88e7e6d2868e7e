// How each block adds its tensors, its cache and its operations to a Blueprint, cut for that rank.
// Every rank has `in` whole, and gets the result whole. They throw Error if the ranks do not divide
// a block.
#pragma once

#include <string>
#include <vector>

#include "runtime/network/blueprint.h"

namespace outrider::nn {

Value Expand(Blueprint& net, const Embedding& block);
Value Expand(Blueprint& net, const OutputHead& block, Value in);
Value Expand(Blueprint& net, const Attention& block, Value in);
// `shape` is that of the target's layer.
Value Expand(Blueprint& net, const TargetAttention& block, AttentionShape shape, Value in);
Value Expand(Blueprint& net, const DeltaNet& block, Value in);
Value Expand(Blueprint& net, const GatedMlp& block, Value in);
Value Expand(Blueprint& net, const Experts& block, Value in, Value routed);
Value Expand(Blueprint& net, const Projection& block, Value in);

// These are the parts that blocks share.

// This rank's share of a module's outputs.
WeightModule OwnOutputs(const Blueprint& net, const std::string& module, int outputs);
// The modules' biases end to end, or kNone if they have none.
int BiasOf(Blueprint& net, const std::vector<WeightModule>& modules, bool has_bias);
// Writes the modules' outputs side by side into `out`, with no bias.
void MultiplyInto(Blueprint& net, WeightStack stack, Value in, Value out);
// The same into a new value, with the bias.
Value Project(Blueprint& net, const std::vector<WeightModule>& modules, bool has_bias, Value in);
// This rank's share of what an MLP's down_proj reads.
Value GatedShare(Blueprint& net, const GatedMlp& block, Value in);
// This rank's term of a product whose inputs the ranks share out, with no bias.
Value MultiplyOwnInputs(Blueprint& net, const Projection& block, Value own);
// Projects what the ranks have computed apart into a value that all have whole.
Value Merge(Blueprint& net, const Projection& block, Value own);

}  // namespace outrider::nn
