#pragma once

#include <cstdint>
#include <span>

#include "outrider/matrix.h"
#include "outrider/request.h"
#include "outrider/types.h"

namespace outrider {

// How to draw from one row of logits.
struct SampleRow {
  SamplingSettings settings;
  // From NoiseKey, for the position of the token being drawn.
  uint64_t noise_key = 0;
};

// About one row's distribution: the softmax of its processed logits.
struct RowOdds {
  // Of the token that was drawn.
  float drawn = 0;
  // Of the most likely token. Unlike `drawn`, it does not depend on the noise.
  float top = 0;
  // A token's probability is exp(its processed logit - log_total).
  float log_total = 0;
};

// Turns logits into tokens, for verifiers and proposers alike. A row's result depends on that row
// and its SampleRow alone. Calls queue work, and cannot be recorded.
class Sampler {
 public:
  virtual ~Sampler() = default;

  // Processes float32 `logits` in place, one row for each of `rows`: a row that is not greedy is
  // divided by its temperature, and what its filters drop becomes -infinity. Then draws the token
  // with the highest processed logit, plus Gumbel noise unless greedy; a tie goes to the lowest id,
  // and a NaN counts as -infinity. `tokens` and the optional `odds` are device memory, one a row.
  virtual void Sample(const Matrix& logits, std::span<const SampleRow> rows, TokenId* tokens,
                      RowOdds* odds) = 0;

  // Writes the probabilities of rows that Sample processed, given their `odds`, to float32 `out`.
  virtual void Probabilities(const Matrix& processed, const RowOdds* odds, const Matrix& out) = 0;
};

}  // namespace outrider
