#pragma once

#include <memory>
#include <span>
#include <vector>

#include "network.h"
#include "outrider/context.h"
#include "outrider/proposer.h"
#include "steps.h"

namespace outrider::dflash {

struct GuessSettings {
  // Tokens at each depth.
  int width = 1;
  float noise_weight = 1;
};

// Makes drafts of a backbone's logits, on the device. Calls queue work.
class Guesser {
 public:
  static MemoryNeeds Needs(const DrafterSpec& spec, int rows, ModelSource& source,
                           const DescribeContext& context);

  // For up to `rows` of logits. Throws Error for a tensor that is missing or misshapen.
  Guesser(const DrafterSpec& spec, int rows, const GuessSettings& settings, ModelSource& source,
          const CreateContext& context);

  // `logits` are as Backbone::Draft gave them for `items`, which point into `batch`, and are used
  // up.
  void Guess(const ProposeBatch& batch, std::span<const ProposeItem* const> items,
             const Matrix& logits, Draft* drafts);

 private:
  // Finds the best tokens of some of the rows.
  void Rank(Matrix logits, int first, int count);
  // The same for all, level by level, since each is shifted by the best token of the one before.
  void RankInTurn(std::span<const ProposeItem* const> items, const Matrix& logits,
                  std::span<const int32_t> first_rows);

  Device& device_;
  Sampler& sampler_;
  GuessSettings settings_;
  // Null for DFlash.
  std::unique_ptr<nn::Network> markov_head_;
  nn::Value shift_;
  // Empty if it drafts among all tokens. Else each token's column, and the logits by token.
  DeviceArray<int32_t> columns_;
  DeviceMatrix spread_;
  DeviceArray<RowNoise> noise_;
  DeviceArray<TokenId> tokens_;
  DeviceArray<TokenLogprobs> ranked_;
  DeviceArray<TreePlan> plans_;
  std::vector<SampleRow> rows_;
};

}  // namespace outrider::dflash
