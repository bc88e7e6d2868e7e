#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "outrider/context.h"
#include "outrider/proposer.h"

namespace outrider::heads {

// Otherwise the sampler would only divide by the temperature, which Scoring can do as well.
bool NeedsSampler(const ProposeItem& item);

// Applies requests' temperatures, penalties, biases and filters to a head's logits, which may be of
// only some of the target's tokens.
class DraftSampler {
 public:
  // Queues the making of column t of `out` from column columns[t] of `logits`, or as -infinity if
  // that is negative. All are device memory.
  using Gather =
      std::function<void(const Matrix& logits, const int32_t* columns, const Matrix& out)>;

  static MemoryNeeds Needs(int max_rows, int draft_vocabulary, int vocabulary);

  // `target_ids` are as ReadTargetIds gives them. The context's sampler must outlive it.
  DraftSampler(int max_rows, std::span<const TokenId> target_ids, const CreateContext& context,
               Gather gather);

  // Device memory, by column of the head's logits.
  const TokenId* TargetIds() const { return target_ids_.Data(); }
  // Queues work that rewrites float32 `logits` in place. No row's result depends on the others.
  void Process(const Matrix& logits, std::span<const SampleRow> rows);

 private:
  Sampler& sampler_;
  Gather gather_;
  DeviceArray<TokenId> target_ids_;
  // Empty if the head has every token. Else each token's column, and some rows' logits by token.
  DeviceArray<int32_t> columns_;
  DeviceMatrix spread_;
  // The sampler's draws, which are not used.
  DeviceArray<TokenId> drawn_;
};

}  // namespace outrider::heads
