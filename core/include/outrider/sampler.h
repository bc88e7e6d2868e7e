#pragma once

#include <cstdint>
#include <span>

#include "outrider/matrix.h"
#include "outrider/request.h"
#include "outrider/types.h"

namespace outrider {

// The text that a row's token would follow. Its tokens are device memory, and only penalties read
// them.
struct PrecedingText {
  const TokenId* tokens = nullptr;
  int32_t prompt_length = 0;
  int32_t length = 0;
  // Then come the drafted ancestors: guesses[i * guess_stride] for each bit i of the mask.
  const TokenId* guesses = nullptr;
  int64_t guess_stride = 1;
  uint64_t guess_mask = 0;
};

// A request's changes to single logits, in device memory. A token that a row lacks is skipped.
struct LogitEdits {
  // No token is there twice.
  const TokenBias* biases = nullptr;
  int32_t bias_count = 0;
  // These become -infinity while the preceding text, guesses included, is shorter than
  // `min_length`.
  const TokenId* stop_tokens = nullptr;
  int32_t stop_count = 0;
  int32_t min_length = 0;
  // If set, a bit for each of the row's tokens, from the first word's lowest. Those whose bit is 0
  // become -infinity. Only a verifier's rows have it.
  const uint32_t* allowed = nullptr;
};

// How to draw from one row of logits.
struct SampleRow {
  SamplingSettings settings;
  // From NoiseKey, for the position of the token being drawn.
  uint64_t noise_key = 0;
  PrecedingText text;
  LogitEdits edits;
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

struct LogprobQuery {
  int32_t row = 0;
  TokenId token = 0;
  // How many of the likeliest tokens to list, at most kMaxTopLogprobs.
  int32_t top = 0;
};

struct TokenLogprobs {
  struct Entry {
    TokenId token;
    float logprob;
  };

  Entry chosen;
  int32_t top_count;
  // Likeliest first; a tie goes to the lowest id.
  Entry top[kMaxTopLogprobs];
  // The chosen token's place in that order, from 1, even if it is not listed.
  int32_t rank;
};

// Turns logits into tokens, for verifiers and proposers alike. A row's result depends on that row
// and its SampleRow alone. Calls queue work, and cannot be recorded.
class Sampler {
 public:
  virtual ~Sampler() = default;

  // Processes float32 `logits` in place, one row for each of `rows`: edits and then penalties
  // apply, a row that is not greedy is divided by its temperature, and what its filters drop
  // becomes -infinity. Then draws the token with the highest processed logit, plus Gumbel noise
  // unless greedy; a tie goes to the lowest id, and a NaN counts as -infinity. `tokens` and the
  // optional `odds` are device memory, one for each row.
  virtual void Sample(const Matrix& logits, std::span<const SampleRow> rows, TokenId* tokens,
                      RowOdds* odds) = 0;

  // Writes the probabilities of rows that Sample processed, given their `odds`, to float32 `out`.
  virtual void Probabilities(const Matrix& processed, const RowOdds* odds, const Matrix& out) = 0;

  // Answers each query, host data, from the log-softmax of its row. `out` is device memory.
  virtual void Logprobs(const Matrix& logits, std::span<const LogprobQuery> queries,
                        TokenLogprobs* out) = 0;
};

}  // namespace outrider
