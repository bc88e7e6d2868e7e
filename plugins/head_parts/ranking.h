// How heads find the best tokens of a row of logits. ranking.cuh does the same on a GPU.
#pragma once

#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstdint>

#include "outrider/noise.h"
#include "outrider/proposer.h"

namespace outrider::heads {

// Of the tokens that are kept of a row.
inline constexpr int kMostWidth = 16;
// A block of the GPU ranks this many logits.
inline constexpr int kRankedChunk = 2048;

// What the GPU's blocks leave for each chunk: its best keys, and the sum of its weights.
constexpr size_t ChunkWords(size_t rows, int columns, int width) {
  return rows * CeilDiv(columns, kRankedChunk) * (width + 1);
}

// Never NaN or +infinity.
OUTRIDER_HOST_DEVICE inline float Rankable(float score) {
  return score > -INFINITY ? fminf(score, FLT_MAX) : -INFINITY;
}

// The target's token is the best under this same noise. The noise is known, so what remains in
// doubt is the head's logit, and the softmax of these scores is the chance of being right.
struct Scoring {
  OUTRIDER_HOST_DEVICE float operator()(float logit, TokenId token) const {
    if (temperature > 0) {
      if (!processed) logit /= temperature;
      logit = (logit + noise_weight * GumbelFromBits(RandomBits(noise_key, token))) * temperature;
    }
    return Rankable(logit);
  }

  float temperature;
  uint64_t noise_key;
  // Whether the sampler has been over the logits.
  bool processed;
  float noise_weight = 1;
};

// A score and its column as one number, which is higher for the better. 0 stands for none.
using Key = uint64_t;

OUTRIDER_HOST_DEVICE inline Key MakeKey(float score, int column) {
  if (score == -INFINITY) return 0;
  const auto bits = std::bit_cast<uint32_t>(score);
  return Key{bits >> 31 != 0 ? ~bits : bits | 1U << 31} << 32 | ~static_cast<uint32_t>(column);
}
OUTRIDER_HOST_DEVICE inline int ColumnOf(Key key) {
  return static_cast<int>(~static_cast<uint32_t>(key));
}
OUTRIDER_HOST_DEVICE inline float ScoreOf(Key key) {
  const auto bits = static_cast<uint32_t>(key >> 32);
  return std::bit_cast<float>(bits >> 31 != 0 ? bits ^ 1U << 31 : ~bits);
}

struct RankedColumn {
  // Negative if the row has no more scores above -infinity. The rest then means nothing.
  int column = -1;
  float score = -INFINITY;
  // By the softmax of the whole row.
  float chance = 0;
};

// On the host: the `width` best by score_of(column), which is Rankable. A tie goes to the lowest.
template <typename ScoreOfColumn>
std::array<RankedColumn, kMostWidth> BestColumns(int columns, int width,
                                                 const ScoreOfColumn& score_of) {
  std::array<RankedColumn, kMostWidth> best;
  // Relative to the best score so far.
  double total = 0;
  for (int column = 0; column < columns; ++column) {
    const float score = score_of(column);
    if (score == -INFINITY) continue;
    const float gap = score - best[0].score;
    total = gap > 0 ? total * std::exp(-gap) + 1 : total + std::exp(gap);
    if (score <= best[width - 1].score) continue;
    int rank = width - 1;
    for (; rank > 0 && best[rank - 1].score < score; --rank) best[rank] = best[rank - 1];
    best[rank] = {column, score};
  }
  for (int rank = 0; rank < width; ++rank)
    best[rank].chance = static_cast<float>(std::exp(best[rank].score - best[0].score) / total);
  return best;
}

}  // namespace outrider::heads
