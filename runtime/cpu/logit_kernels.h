// Vector code for one row of logits, on the calling thread.
#pragma once

#include <span>

#include "outrider/request.h"
#include "outrider/types.h"

namespace outrider::cpu {

// Applies ScaledLogit to each, and returns the first token that has the highest result.
TokenId ScaleLogits(std::span<float> logits, const SamplingSettings& settings);

// Σ exp(logit - best), for a finite `best` that no logit exceeds.
double SumOfExponentials(std::span<const float> logits, float best);

// out = exp(logit - log_total), and 0 for a logit of -infinity.
void WriteProbabilities(std::span<const float> logits, float log_total, float* out);

}  // namespace outrider::cpu
