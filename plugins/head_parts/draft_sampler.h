#pragma once

#include <cstdint>
#include <span>

#include "gather.h"
#include "outrider/context.h"
#include "outrider/proposer.h"

namespace outrider::heads {

// Otherwise the sampler would only divide by the temperature, which Scoring can do as well.
bool NeedsSampler(const ProposeItem& item);

// Applies requests' temperatures, penalties, biases and filters to a head's logits, which may be of
// only some of the target's tokens.
class DraftSampler {
 public:
  static MemoryNeeds Needs(int max_rows, int draft_vocabulary, int vocabulary);

  // `target_ids` are as ReadTargetIds gives them. The context's device and sampler must outlive it.
  DraftSampler(int max_rows, std::span<const TokenId> target_ids, const CreateContext& context);

  // Device memory, by column of the head's logits.
  const TokenId* TargetIds() const { return target_ids_.Data(); }
  // Queues work that rewrites float32 `logits` in place. No row's result depends on the others.
  void Process(const Matrix& logits, std::span<const SampleRow> rows);

 private:
  Sampler& sampler_;
  DeviceArray<TokenId> target_ids_;
  // Empty if the head has every token. Else each token's column, and some rows' logits by token.
  DeviceArray<int32_t> columns_;
  DeviceMatrix spread_;
  Gather gather_;
  // The sampler's draws, which are not used.
  DeviceArray<TokenId> drawn_;
};

}  // namespace outrider::heads
