#include "runtime/network/plugin_network.h"

#include <fmt/core.h>

#include <algorithm>

#include "outrider/error.h"

namespace outrider::nn {

PluginNetwork::PluginNetwork(const Definition& define, const DescribeContext& context,
                             const KvFormat& kv, const TargetLayers& target)
    : blueprint(Build(define,
                      {.activation_type = context.activation_type, .pads_heads = true, .kv = kv},
                      target)),
      limits{0, 0, context.limits.pass.requests, context.limits.pass.context} {
  if (blueprint.passes.empty()) throw Error("a network needs a pass");
  if (blueprint.summary.recurrent_layers > 0)
    throw Error("only a model's own layers can be DeltaNet blocks");
  const auto is_logits = [&](Value value) { return blueprint.places[value.id].is_logits; };
  for (const Pass& pass : blueprint.passes) {
    limits.rows = std::max(limits.rows, pass.max_rows);
    if (std::ranges::none_of(pass.wanted, is_logits)) continue;
    limits.logit_rows = std::max(limits.logit_rows, pass.max_rows);
  }
  if (limits.logit_rows > context.limits.pass.logit_rows &&
      std::ranges::any_of(blueprint.operations, &Operation::RunsBehind)) {
    throw Error(fmt::format("the target's output head takes at most {} rows, not {}",
                            context.limits.pass.logit_rows, limits.logit_rows));
  }
  // Attention sizes its partial results by this.
  if (limits.logit_rows == 0) limits.logit_rows = std::min(limits.rows, limits.requests);
}

}  // namespace outrider::nn
