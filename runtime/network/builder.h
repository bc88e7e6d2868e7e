#pragma once

#include "runtime/network/blueprint.h"

namespace outrider::nn {

// Runs `define`, with no device and no weights. Throws Error for a network that cannot be run.
Blueprint Build(const Definition& define, const BuildSettings& settings);

}  // namespace outrider::nn
