#include "tree_builder.h"

#include <algorithm>
#include <functional>

namespace outrider::heads {

MemoryNeeds TreeBuilder::Needs(const KernelLimits& limits, int vocabulary) {
  const size_t rows = limits.rows;
  MemoryNeeds needs = DraftSampler::Needs(limits.rows, limits.draft_vocabulary, vocabulary);
  needs.workspace_bytes += limits.ChunkWords() * sizeof(uint64_t) +
                           rows * (sizeof(uint64_t) + kMaxDraftNodes * sizeof(TokenId));
  needs.bytes_per_slot +=
      sizeof(TreePlan) + kMaxDraftNodes * (sizeof(Expansion) + limits.width * sizeof(Candidate));
  return needs;
}

TreeBuilder::TreeBuilder(Head& head, Kernels& kernels, const KernelLimits& limits,
                         const HeadDesign& design, const CreateContext& context)
    : head_(head),
      kernels_(kernels),
      sampler_(limits.rows, design.target_ids, context),
      limits_(limits),
      reads_target_kv_(design.reads_target_kv),
      device_plans_(context.device, context.limits.pass.requests),
      expansions_(context.device, device_plans_.Size() * kMaxDraftNodes),
      candidates_(context.device, expansions_.Size() * limits.width),
      masks_(context.device, limits.rows),
      paths_(context.device, masks_.Size() * kMaxDraftNodes) {}

void TreeBuilder::Build(std::span<const ProposeItem> items, Draft* drafts) {
  Plan(items);
  std::vector<const RequestState*> requests;
  requests.reserve(plans_.size());
  for (const TreePlan& plan : plans_) requests.push_back(&items[plan.item]);
  head_.Begin(requests);
  device_plans_.Upload(plans_);

  Forest forest = {.plans = device_plans_.Data(),
                   .width = limits_.width,
                   .target_ids = sampler_.TargetIds(),
                   .draft_vocabulary = limits_.draft_vocabulary,
                   .processed = std::ranges::any_of(items, NeedsSampler),
                   .expansions = expansions_.Data(),
                   .candidates = candidates_.Data(),
                   .tokens = head_.GetInputs().tokens,
                   .sources = head_.GetInputs().sources,
                   .masks = masks_.Data(),
                   .paths = paths_.Data(),
                   .drafts = drafts};
  for (forest.pass = 0; forest.pass < plans_.front().depth; ++forest.pass) {
    const RaggedRows& rows = LayOut(items, forest.pass);
    forest.count = static_cast<int32_t>(rows.groups.size());
    forest.logits = head_.Draft(rows);
    if (forest.processed) sampler_.Process(forest.logits, SampleRows(items, forest.pass));
    kernels_.Grow(forest);
  }
}

void TreeBuilder::Plan(std::span<const ProposeItem> items) {
  plans_.clear();
  const int widest = std::min(limits_.width, limits_.rows / static_cast<int>(items.size()));
  for (int index = 0; index < std::ssize(items); ++index) {
    const ProposeItem& item = items[index];
    // Each expanded node needs a bit of a mask, and one of the KV entries that the draft was given.
    const int room = std::min(item.nodes, kMaxDraftNodes - 1) / std::max(item.depth - 1, 1);
    plans_.push_back({.item = index,
                      .depth = item.depth,
                      .nodes = item.nodes,
                      .lanes = std::min(widest, room),
                      .length = static_cast<int32_t>(item.tokens.size()),
                      .temperature = item.request->sampling.temperature,
                      .seed = item.request->sampling.seed});
  }
  std::ranges::stable_sort(plans_, std::greater(), &TreePlan::depth);
  int first_lane = 0;
  for (TreePlan& plan : plans_) {
    plan.first_lane = first_lane;
    first_lane += plan.lanes;
  }
}

// The root's entry is the last that was observed, which the first pass rewrites with the same bits.
// The later ones are overwritten when their positions are observed.
const RaggedRows& TreeBuilder::LayOut(std::span<const ProposeItem> items, int pass) {
  rows_.Clear();
  for (const TreePlan& plan : plans_) {
    if (plan.depth <= pass) break;
    const int root = plan.length - 2;
    rows_.BeginGroup(items[plan.item].pages, items[plan.item].slot);
    for (int lane = 0; lane < plan.Rows(pass); ++lane) {
      // Right for a chain, and else a stand-in with as many ancestors.
      const int own = plan.Expanded(pass, lane);
      const uint64_t mask = ((uint64_t{1} << pass) - 1) | uint64_t{1} << own;
      rows_.Add(reads_target_kv_ ? Row{root + 1, root, root + 1}
                                 : Row{root + pass, root + own, root, mask});
    }
  }
  if (!reads_target_kv_ && rows_.Size() > std::ssize(rows_.groups))
    rows_.device_masks = masks_.Data();
  return rows_;
}

std::vector<SampleRow> TreeBuilder::SampleRows(std::span<const ProposeItem> items, int pass) const {
  std::vector<SampleRow> rows;
  for (const TreePlan& plan : std::span(plans_).first(rows_.groups.size())) {
    const ProposeItem& item = items[plan.item];
    for (int lane = 0; lane < plan.Rows(pass); ++lane) {
      const PrecedingText text = {.tokens = item.device_tokens,
                                  .prompt_length = static_cast<int>(item.request->prompt.size()),
                                  .length = plan.length,
                                  .guesses = paths_.Data() + rows.size() * kMaxDraftNodes,
                                  .guess_mask = (uint64_t{1} << pass) - 1};
      rows.push_back({item.request->sampling, 0, text, item.edits});
    }
  }
  return rows;
}

}  // namespace outrider::heads
