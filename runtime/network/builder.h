#pragma once

#include <functional>

#include "runtime/network/blueprint.h"

namespace outrider::nn {

// Applies the blocks that Builder::TargetLayer stands for.
using LayerDefinition = std::function<void(const Layer&)>;

// Runs `define`, with no device and no weights. Throws Error for a network that cannot be run.
Blueprint Build(const Definition& define, const BuildSettings& settings,
                const LayerDefinition& target_layer = {});

}  // namespace outrider::nn
