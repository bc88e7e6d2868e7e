#pragma once

#include "cost_model.h"

namespace outrider::adaptive {

// A request that arrives during the target's pass waits for the rest of it, which drafts lengthen.
class Newcomers {
 public:
  // One starts, in a step that takes so long with no drafts.
  void Add(bool finds_others, double step_seconds);

  // What a usual first token takes, with no wait.
  double FirstTokenSeconds() const;
  // The share that have to wait for a pass.
  double Interrupting() const { return interrupting_; }

 private:
  double count_ = 0;
  double interrupting_ = 0;
  double log_seconds_ = 0;
};

// The step that a newcomer would meet on a server with no drafts. Its answers take longer, so more
// of them run, than where `decoding` gives each of its requests a token in `token_seconds`.
double UndraftedStepSeconds(const CostModel& costs, const StepLoad& decoding, double token_seconds,
                            int most_requests);

}  // namespace outrider::adaptive
