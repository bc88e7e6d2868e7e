#include "ranker.h"

#include <algorithm>

#include "vocabulary_map.h"

namespace outrider::dflash {

MemoryNeeds Ranker::Needs(const Setup& setup) {
  const int rows = setup.rows.guesses;
  const int columns = setup.spec.DraftVocabulary();
  size_t bytes = columns * sizeof(TokenId) + rows * (sizeof(TokenId) + sizeof(Choices));
  if (const int vocabulary = setup.spec.shape.vocabulary; columns < vocabulary)
    bytes += vocabulary * sizeof(int32_t) + DeviceMatrix::Bytes(DType::kFloat32, rows, vocabulary);
  return {.workspace_bytes = bytes};
}

Ranker::Ranker(const Setup& setup, Kernels& kernels, const CreateContext& context)
    : kernels_(kernels),
      sampler_(context.sampler),
      target_ids_(context.device, setup.spec.target_ids.size()),
      drawn_(context.device, setup.rows.guesses),
      ranked_(context.device, setup.rows.guesses),
      ranking_{.target_ids = target_ids_.Data(),
               .draft_vocabulary = setup.spec.DraftVocabulary(),
               .noise_weight = setup.noise_weight,
               .width = setup.RankedTokens(),
               .only_best_go_on = setup.spec.markov_rank > 0,
               .ranked = ranked_.Data()} {
  target_ids_.Upload(setup.spec.target_ids);
  const int vocabulary = setup.spec.shape.vocabulary;
  if (setup.spec.DraftVocabulary() == vocabulary) return;
  columns_ = DeviceArray<int32_t>(context.device, vocabulary);
  columns_.Upload(heads::RowsOfTokens(setup.spec.target_ids, vocabulary));
  spread_ = DeviceMatrix(context.device, DType::kFloat32, setup.rows.guesses, vocabulary);
}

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
  if (ranking_.processed) {
    if (columns_.Size() > 0) {
      kernels_.Run(Spread{ranking_.logits, columns_.Data(), spread_.FirstRows(count)});
      ranking_.logits = spread_.FirstRows(count);
    }
    sampler_.Sample(ranking_.logits, std::span(sample_rows_).subspan(first_row, count),
                    drawn_.Data(), nullptr);
  }
  kernels_.Rank(ranking_);
}

}  // namespace outrider::dflash
