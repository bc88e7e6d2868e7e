#pragma once

#include <functional>

#include "runtime/network/blueprint.h"

namespace outrider::nn {

// What a plugin's network may ask of the target. They throw Error if it has no such layer.
struct TargetLayers {
  // Applies the blocks that Builder::TargetLayer stands for.
  std::function<void(const Layer&)> build_last;
  // Of the one that a TargetAttention block reads.
  std::function<AttentionShape(bool has_window)> last_attention;
};

// Runs `define`, with no device and no weights. Throws Error for a network that cannot be run.
Blueprint Build(const Definition& define, const BuildSettings& settings,
                const TargetLayers& target = {});

}  // namespace outrider::nn
