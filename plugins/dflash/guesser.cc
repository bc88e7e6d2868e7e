#include "guesser.h"

#include <algorithm>

#include "for_each.h"

namespace outrider::dflash {

MemoryNeeds Guesser::Needs(const DrafterSpec& spec, int rows, ModelSource& source,
                           const DescribeContext& context) {
  MemoryNeeds needs = {.workspace_bytes = rows * (sizeof(RowNoise) + sizeof(TokenId) +
                                                  sizeof(TokenLogprobs) + sizeof(TreePlan))};
  if (const int vocabulary = spec.shape.vocabulary; spec.DraftVocabulary() < vocabulary) {
    needs.workspace_bytes +=
        vocabulary * sizeof(int32_t) + DeviceMatrix::Bytes(DType::kFloat32, rows, vocabulary);
  }
  if (spec.markov_rank == 0) return needs;
  const int trees = std::min(rows, context.limits.pass.requests);
  return needs +=
         source.NetworkNeeds([&](nn::Builder& net) { BuildMarkovHead(spec, trees, net); }, context);
}

Guesser::Guesser(const DrafterSpec& spec, int rows, const GuessSettings& settings,
                 ModelSource& source, const CreateContext& context)
    : device_(context.device),
      sampler_(context.sampler),
      settings_(settings),
      noise_(device_, rows),
      tokens_(device_, rows),
      ranked_(device_, rows),
      plans_(device_, rows) {
  if (spec.markov_rank > 0) {
    const int trees = std::min(rows, context.limits.pass.requests);
    markov_head_ = source.LoadNetwork(
        [&](nn::Builder& net) { shift_ = BuildMarkovHead(spec, trees, net); }, context);
  }
  const int vocabulary = spec.shape.vocabulary;
  if (spec.DraftVocabulary() == vocabulary) return;
  std::vector<int32_t> columns(vocabulary, -1);
  for (int column = 0; column < spec.DraftVocabulary(); ++column)
    columns[spec.target_ids[column]] = column;
  columns_ = DeviceArray<int32_t>(device_, vocabulary);
  columns_.Upload(columns);
  spread_ = DeviceMatrix(device_, DType::kFloat32, rows, vocabulary);
}

void Guesser::Guess(const ProposeBatch& batch, std::span<const ProposeItem* const> items,
                    const Matrix& logits, Draft* drafts) {
  GrowTrees grow = {.plans = plans_.Data(),
                    .count = static_cast<int32_t>(items.size()),
                    .ranked = ranked_.Data(),
                    .only_best_go_on = markov_head_ != nullptr,
                    .drafts = drafts};
  const int depth = items.front()->depth;
  std::vector<RowNoise> noise;
  rows_.clear();
  for (int level = 0; level < depth; ++level) {
    for (const ProposeItem* item : items) {
      if (item->depth <= level) break;
      const SamplingSettings& sampling = item->request->sampling;
      const auto length = static_cast<int>(item->tokens.size());
      noise.push_back(
          {NoiseKey(sampling.seed, length + level, NoiseUse::kTarget), sampling.temperature});
      // Penalties count no guesses, since a level serves every path to it.
      LogitEdits edits = item->edits;
      edits.min_length -= level;
      rows_.push_back(
          {sampling,
           0,
           {item->device_tokens, static_cast<int>(item->request->prompt.size()), length},
           edits});
    }
    grow.first_rows[level + 1] = static_cast<int32_t>(rows_.size());
  }
  noise_.Upload(noise);
  if (markov_head_ == nullptr) {
    Rank(logits, 0, logits.rows);
  } else {
    RankInTurn(items, logits, std::span(grow.first_rows).first(depth + 1));
  }

  std::vector<TreePlan> plans;
  for (const ProposeItem* item : items) {
    plans.push_back({static_cast<int32_t>(item - batch.items.data()), item->depth, item->nodes});
  }
  plans_.Upload(plans);
  ForEach(device_, grow);
}

void Guesser::Rank(Matrix logits, int first, int count) {
  logits = logits.Rows(first, count);
  if (columns_.Size() > 0) {
    ForEach(device_, Spread{logits, columns_.Data(), spread_.FirstRows(count)});
    logits = spread_.FirstRows(count);
  }
  const auto rows = std::span(rows_).subspan(first, count);
  sampler_.Sample(logits, rows, tokens_.Data(), nullptr);
  if (!std::ranges::all_of(rows, &SamplingSettings::Greedy, &SampleRow::settings)) {
    ForEach(device_, AddNoise{logits, noise_.Data() + first, settings_.noise_weight});
  }
  std::vector<LogprobQuery> queries(count);
  for (int row = 0; row < count; ++row) queries[row] = {.row = row, .top = settings_.width};
  sampler_.Logprobs(logits, queries, ranked_.Data() + first);
}

void Guesser::RankInTurn(std::span<const ProposeItem* const> items, const Matrix& logits,
                         std::span<const int32_t> first_rows) {
  std::vector<TokenId> anchors;
  for (const ProposeItem* item : items) anchors.push_back(item->tokens.back());
  tokens_.Upload(anchors);
  RaggedRows rows;
  for (size_t level = 0; level + 1 < first_rows.size(); ++level) {
    const int first = first_rows[level];
    const int count = first_rows[level + 1] - first;
    if (level > 0)
      ForEach(device_, TakeBest{ranked_.Data() + first_rows[level - 1], tokens_.Data(), count});
    rows.rows.resize(count);
    markov_head_->Run(0, rows, tokens_.Data());
    const Matrix own = logits.Rows(first, count);
    device_.Ops().ScaleAdd(markov_head_->View(shift_, count), 1, own, own);
    Rank(logits, first, count);
  }
}

}  // namespace outrider::dflash
