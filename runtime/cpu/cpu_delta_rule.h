#pragma once

#include "runtime/cpu/workers.h"
#include "runtime/delta_rule.h"

namespace outrider::cpu {

// As InternalOperations::DeltaRule and InternalOperations::ReplayDeltaRule.
void RunDeltaRule(Workers& workers, const DeltaRuleArgs& args);
void RunDeltaReplay(Workers& workers, const DeltaScanArgs& args, int layers);

}  // namespace outrider::cpu
