#pragma once

#include <deque>
#include <span>
#include <vector>

#include "core/engine/proposer_list.h"
#include "core/engine/sequence.h"
#include "outrider/context.h"

namespace outrider {

// The tasks of one step on made-up requests. It borrows the first slots and pages, so no real
// request may have run yet.
class TrialStep {
 public:
  static bool Fits(std::span<const TrialRequest> requests, const Limits& limits, int page_count);

  // The requests must fit. Each is like `model`, but for its text. `proposers` must outlive it.
  TrialStep(std::span<const TrialRequest> requests, const Request& model, int vocabulary,
            int context, ProposerList& proposers);
  TrialStep(const TrialStep&) = delete;
  TrialStep& operator=(const TrialStep&) = delete;
  ~TrialStep();

  std::span<Task> Tasks() { return tasks_; }
  // Cuts or pads each draft to the nodes that were asked for, and gives them random tokens.
  void SizeDrafts();

 private:
  ProposerList& proposers_;
  int vocabulary_;
  std::deque<Sequence> sequences_;
  std::vector<PageId> pages_;
  std::vector<Task> tasks_;
  std::vector<int> nodes_;
};

}  // namespace outrider
