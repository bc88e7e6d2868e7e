#pragma once

#include <memory>
#include <optional>
#include <span>

#include "markov_head.h"
#include "ranker.h"
#include "selector.h"

namespace outrider::dflash {

// Makes drafts of a backbone's outputs, on the device and with no wait.
class Guesser {
 public:
  static MemoryNeeds Needs(const Setup& setup, const DescribeContext& context);

  Guesser(const Setup& setup, const CreateContext& context);

  // `block` is as Backbone::Draft gave it for `items`, which point into `batch`.
  void Guess(const ProposeBatch& batch, std::span<const ProposeItem* const> items,
             const BlockOutputs& block, Draft* drafts);

 private:
  Levels LayOut(const ProposeBatch& batch, std::span<const ProposeItem* const> items);

  const Setup& setup_;
  std::unique_ptr<Kernels> kernels_;
  Ranker ranker_;
  std::optional<MarkovHead> markov_head_;
  std::optional<Selector> selector_;
  // Reconsider::weights, or empty.
  DeviceArray<float> confidence_head_;
  DeviceArray<TreePlan> plans_;
  DeviceArray<TokenId> listed_tokens_;
};

}  // namespace outrider::dflash
