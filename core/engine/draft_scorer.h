#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/engine/confidence_fit.h"
#include "core/engine/full_draft.h"
#include "core/engine/sequence.h"

namespace outrider {

// Replays each answer as full drafts would have met it, with no work for the device. A trimmed
// guess is right if the answer goes on to have it. A draft that the plan kept short, and that is
// right throughout, is continued by the request's next guesses. Drafts that were neither trimmed
// nor kept short score exactly as they were verified.
class DraftScorer {
 public:
  // See VerifierTraits::exact.
  explicit DraftScorer(bool exact_verifier) : exact_verifier_(exact_verifier) {}

  // Gives a score for each of `tokens`, which the task's step has just added to its answer.
  std::vector<TokenScore> Score(const Task& task, std::span<const TokenId> tokens);

 private:
  TokenScore::Kind JudgeByConfidence(const Task& task);
  void FitConfidences(const Task& task);

  bool exact_verifier_;
  ConfidenceFit fit_;
  uint64_t draws_ = 0;
};

}  // namespace outrider
