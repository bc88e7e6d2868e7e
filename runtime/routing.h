// A mixture's router as both devices take it. Plain data.
#pragma once

#include <cstdint>

#include "outrider/experts.h"

namespace outrider {

// A warp holds a row's logits, and a lane each choice.
inline constexpr int kMostExperts = 512;
inline constexpr int kMostChoices = 32;

// Makes the lists of `routing` and the weights of an ExpertSum. NaN counts as the highest logit,
// and makes the row's weights NaN. All pointers are device memory.
struct RouterArgs {
  // Of a pass that is so short that the wait between two kernels shows.
  static constexpr int kMostRelayedRows = 32;
  static constexpr int kRelayWords = kMostRelayedRows * (kMostExperts + 1);

  Matrix in;
  // A row for each expert of any rank, and then the shared expert's, if it has one.
  Matrix router;
  // Scratch of 32-bit elements, for in × routerᵀ in a form that is the device's own.
  Matrix logits;
  // Zeros, which it leaves so. The experts' products must lie between two uses.
  uint32_t* relay = nullptr;
  ExpertRouting routing;
  // The number among all of this rank's expert 0. Choices of other ranks' experts get no weight.
  int first_expert = 0;
  // As in nn::Experts.
  bool renormalize = true;
  // Without this, the shared expert gets no weight.
  bool weighs_shared = false;
  // Uploaded before the pass. Later rows only pad it, and choose nothing.
  const int32_t* real_rows = nullptr;
  float* weights = nullptr;
  // It gains `share_of_expert` for each expert that has a pair.
  float* read_share = nullptr;
  float share_of_expert = 0;
  // Optional, one for each expert of any rank: added to its logit, and multiplying its weight.
  const float* bias = nullptr;
  const float* scales = nullptr;
};

// A bias for each of this rank's experts, for a matrix with a row for each pair. Device memory.
struct ExpertBias {
  // Null if the pair has no expert, or there are no biases.
  OUTRIDER_HOST_DEVICE const float* Of(int pair, int columns) const {
    if (biases == nullptr || pair_experts[pair] < 0) return nullptr;
    return biases + int64_t{pair_experts[pair]} * columns;
  }

  const float* biases = nullptr;
  const int32_t* pair_experts = nullptr;
};

}  // namespace outrider
