#pragma once

#include <span>
#include <vector>

#include "draft_sampler.h"
#include "head.h"
#include "kernels.h"
#include "outrider/context.h"
#include "outrider/proposer.h"

namespace outrider::heads {

// Grows each request's draft on the device, a level with each pass of a head and with no wait in
// between. It keeps nothing from one step to the next.
class TreeBuilder {
 public:
  static MemoryNeeds Needs(const KernelLimits& limits, int vocabulary);

  // `head` and `kernels` must outlive it.
  TreeBuilder(Head& head, Kernels& kernels, const KernelLimits& limits, const HeadDesign& design,
              const CreateContext& context);

  void Build(std::span<const ProposeItem> items, Draft* drafts);

 private:
  void Plan(std::span<const ProposeItem> items);
  // For the trees that reach this pass.
  const RaggedRows& LayOut(std::span<const ProposeItem> items, int pass);
  // For the rows that were laid out.
  std::vector<SampleRow> SampleRows(std::span<const ProposeItem> items, int pass) const;

  Head& head_;
  Kernels& kernels_;
  DraftSampler sampler_;
  KernelLimits limits_;
  bool reads_target_kv_;
  DeviceArray<TreePlan> device_plans_;
  DeviceArray<Expansion> expansions_;
  DeviceArray<Candidate> candidates_;
  DeviceArray<uint64_t> masks_;
  DeviceArray<TokenId> paths_;
  // Deepest first, so that the trees of any pass are a prefix.
  std::vector<TreePlan> plans_;
  RaggedRows rows_;
};

}  // namespace outrider::heads
