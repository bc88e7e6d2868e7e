#pragma once

#include "cost_model.h"
#include "outrider/context.h"

namespace outrider::adaptive {

// Times trial steps: a few small ones whatever they take, and then ever larger and closer sizes
// while `seconds` last. Sizes that it does not reach are estimated from those that it does.
CostModel MeasureCosts(StepTimer& timer, const HostContext& context, double seconds);

}  // namespace outrider::adaptive
