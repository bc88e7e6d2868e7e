#pragma once

#include <memory>

#include "design.h"
#include "head.h"
#include "outrider/context.h"
#include "outrider/proposer.h"
#include "tree_builder.h"

namespace outrider::heads {

// Drafts chains or trees with a head. The head follows the rows that the target computes, whoever
// drafts, so chunking, preemption and pauses leave it nothing to catch up on.
class StepwiseProposer : public Proposer {
 public:
  static ProposerNeeds Needs(const HeadDesign& design, const DescribeContext& context);

  // Keeps nothing of `design`. Throws Error for a tensor that is missing or misshapen.
  StepwiseProposer(const HeadDesign& design, const CreateContext& context);

  void Propose(const ProposeBatch& batch, const ProposeOutput& out) final {
    trees_.Build(batch.items, out.drafts);
  }
  void Observe(const ObservedBatch& batch) final { head_.Observe(batch); }

 private:
  KernelLimits limits_;
  std::unique_ptr<Kernels> kernels_;
  Head head_;
  TreeBuilder trees_;
};

}  // namespace outrider::heads
