#pragma once

#include "outrider/context.h"
#include "runtime/network/builder.h"

namespace outrider::nn {

// A plugin's network, which runs on rank 0 alone, and the limits that its passes set. Plain data.
struct PluginNetwork {
  // Throws Error for a network that cannot be run.
  PluginNetwork(const Definition& define, const DescribeContext& context, const KvFormat& kv,
                const TargetLayers& target = {});

  Blueprint blueprint;
  PassLimits limits;
};

}  // namespace outrider::nn
