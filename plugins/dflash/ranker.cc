#include "ranker.h"

#include <algorithm>

namespace outrider::dflash {

MemoryNeeds Ranker::Needs(const Setup& setup) {
  const int rows = setup.rows.guesses;
  MemoryNeeds needs =
      heads::DraftSampler::Needs(rows, setup.spec.DraftVocabulary(), setup.spec.shape.vocabulary);
  needs.workspace_bytes += rows * sizeof(Choices);
  return needs;
}

Ranker::Ranker(const Setup& setup, Kernels& kernels, const CreateContext& context)
    : kernels_(kernels),
      sampler_(setup.rows.guesses, setup.spec.target_ids, context),
      ranked_(context.device, setup.rows.guesses),
      ranking_{.target_ids = sampler_.TargetIds(),
               .draft_vocabulary = setup.spec.DraftVocabulary(),
               .noise_weight = setup.noise_weight,
               .width = setup.RankedTokens(),
               .only_best_go_on = setup.spec.markov_rank > 0,
               .ranked = ranked_.Data()} {}

void Ranker::Begin(std::span<const ProposeItem* const> items, const Levels& levels) {
  ranking_.levels = levels;
  ranking_.processed = std::ranges::any_of(
      items, [](const ProposeItem* item) { return heads::NeedsSampler(*item); });
  sample_rows_.clear();
  if (!ranking_.processed) return;
  for (int level = 0; level < levels.depth; ++level) {
    for (const ProposeItem* item : items.first(levels.Trees(level))) {
      // Penalties count no guesses, since a level serves every path to it.
      const PrecedingText text = {item->device_tokens,
                                  static_cast<int>(item->request->prompt.size()),
                                  static_cast<int>(item->tokens.size())};
      SampleRow& row =
          sample_rows_.emplace_back(SampleRow{item->request->sampling, 0, text, item->edits});
      row.edits.min_length -= level;
    }
  }
}

void Ranker::Rank(const Matrix& logits, int first_row, int count) {
  ranking_.first_row = first_row;
  ranking_.logits = logits.Rows(first_row, count);
  if (ranking_.processed)
    sampler_.Process(ranking_.logits, std::span(sample_rows_).subspan(first_row, count));
  kernels_.Rank(ranking_);
}

}  // namespace outrider::dflash
