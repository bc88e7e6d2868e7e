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
  // Float32: one for each expert of any rank, and then the shared expert's, if it has one.
  Matrix logits;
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
};

}  // namespace outrider
