#pragma once

#include <span>

#include "cost_model.h"

namespace outrider::adaptive {

struct OfferedDraft {
  int length = 0;
  // For each node, the chance that it is accepted.
  std::span<const float> chances;
  // Nodes that stay in any case, the root included. KeepWhatPays raises it.
  int keep = 1;
};

// Keeps the likeliest nodes, as far as the tokens that they give are worth more than the time that
// they add to `load`, at `tokens_per_second`, and that load's time stays within `most_seconds`.
void KeepWhatPays(const CostModel& costs, StepLoad load, double tokens_per_second,
                  double most_seconds, std::span<OfferedDraft> drafts);

}  // namespace outrider::adaptive
