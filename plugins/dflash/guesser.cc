#include "guesser.h"

#include <algorithm>
#include <array>
#include <vector>

#include "outrider/operations.h"

namespace outrider::dflash {
namespace {

size_t ChunkWords(const Setup& setup) {
  return heads::ChunkWords(setup.rows.guesses, setup.spec.DraftVocabulary(), setup.RankedTokens());
}

size_t MostListedTokens(const Setup& setup) {
  return setup.rows.blocks + setup.rows.guesses * setup.ListedTokens();
}

std::unique_ptr<Kernels> MakeKernels([[maybe_unused]] const Setup& setup, Device& device) {
#ifdef OUTRIDER_HAS_CUDA
  if (device.Kind() == DeviceKind::kCuda) return MakeCudaKernels(device, ChunkWords(setup));
#endif
  return MakeCpuKernels(device);
}

DeviceArray<float> LoadConfidenceHead(const Setup& setup, Device& device) {
  if (setup.spec.confidence_inputs == 0) return {};
  const std::unique_ptr<Checkpoint> tensors = setup.source.OpenCheckpoint();
  return device.Ops().LoadVector(std::array{
      tensors->GetFloats("confidence_head.proj.weight", {1, setup.spec.confidence_inputs}),
      tensors->GetFloats("confidence_head.proj.bias", {1})});
}

}  // namespace

MemoryNeeds Guesser::Needs(const Setup& setup, const DescribeContext& context) {
  MemoryNeeds needs = Ranker::Needs(setup);
  needs.weight_bytes += (setup.spec.confidence_inputs + 1) * sizeof(float);
  needs.workspace_bytes += ChunkWords(setup) * sizeof(heads::Key) +
                           setup.rows.blocks * sizeof(TreePlan) +
                           MostListedTokens(setup) * sizeof(TokenId);
  if (setup.spec.markov_rank > 0) needs += MarkovHead::Needs(setup, context);
  if (setup.spec.selector_rank > 0) needs += Selector::Needs(setup, context);
  return needs;
}

Guesser::Guesser(const Setup& setup, const CreateContext& context)
    : setup_(setup),
      kernels_(MakeKernels(setup, context.device)),
      ranker_(setup, *kernels_, context),
      confidence_head_(LoadConfidenceHead(setup, context.device)),
      plans_(context.device, setup.rows.blocks),
      listed_tokens_(context.device, MostListedTokens(setup)) {
  if (setup.spec.markov_rank > 0) markov_head_.emplace(setup, context);
  if (setup.spec.selector_rank > 0) selector_.emplace(setup, context);
}

Levels Guesser::LayOut(const ProposeBatch& batch, std::span<const ProposeItem* const> items) {
  std::vector<TreePlan> plans;
  std::vector<TokenId> anchors;
  for (const ProposeItem* item : items) {
    plans.push_back({.item = static_cast<int32_t>(item - batch.items.data()),
                     .depth = item->depth,
                     .nodes = item->nodes,
                     .length = static_cast<int32_t>(item->tokens.size()),
                     .temperature = item->request->sampling.temperature,
                     .seed = item->request->sampling.seed});
    anchors.push_back(item->tokens.back());
  }
  plans_.Upload(plans);
  Levels levels = {.plans = plans_.Data(),
                   .depth = plans.front().depth,
                   .tokens = listed_tokens_.Data(),
                   .listed = setup_.ListedTokens()};
  if (levels.listed > 0) listed_tokens_.Upload(anchors);
  for (int level = 0; level < levels.depth; ++level) {
    const auto trees =
        std::ranges::count_if(plans, [&](const TreePlan& plan) { return plan.depth > level; });
    levels.first_rows[level + 1] = levels.first_rows[level] + static_cast<int32_t>(trees);
  }
  return levels;
}

void Guesser::Guess(const ProposeBatch& batch, std::span<const ProposeItem* const> items,
                    const BlockOutputs& block, Draft* drafts) {
  const Levels levels = LayOut(batch, items);
  ranker_.Begin(items, levels);
  if (markov_head_) {
    for (int level = 0; level < levels.depth; ++level) {
      markov_head_->Shift(levels, level, block);
      ranker_.Rank(block.logits, levels.Row(0, level), levels.Trees(level));
    }
  } else {
    ranker_.Rank(block.logits, 0, levels.Rows());
  }

  if (confidence_head_.Size() > 0) {
    const bool embeds = markov_head_ && setup_.spec.confidence_inputs > setup_.spec.shape.hidden;
    kernels_->Run(Reconsider{.levels = levels,
                             .states = block.states,
                             .embedded = embeds ? markov_head_->EmbedListed(levels) : Matrix(),
                             .weights = confidence_head_.Data(),
                             .width = setup_.width,
                             .ranked = ranker_.Ranked()});
  }

  GrowTrees grow = {levels, ranker_.Ranked(), 1, std::min(setup_.width, setup_.RankedTokens()),
                    drafts};
  if (selector_) {
    grow.lists = selector_->Reorder(levels, ranker_.Ranked(), block, *kernels_);
    grow.lists_per_row = levels.listed;
  }
  kernels_->Run(grow);
}

}  // namespace outrider::dflash
