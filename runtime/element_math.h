// Operations that both devices compute one element at a time, in float32, from matrices of T.
#pragma once

#include <cmath>

#include "core/internal/operations.h"

namespace outrider {

template <typename T>
struct SquashedElements {
  OUTRIDER_HOST_DEVICE float operator()(int row, int column) const {
    const auto x = static_cast<float>(in.Row<T>(row)[column]);
    const float squashed = curve == nn::Curve::kTanh ? tanhf(x) : 1 / (1 + expf(-x));
    if (factor.data == nullptr) return squashed;
    return squashed * static_cast<float>(factor.Row<T>(row)[column]);
  }

  nn::Curve curve;
  Matrix in;
  Matrix factor;
};

// As InternalOperations::CapLogits.
struct CappedLogits {
  OUTRIDER_HOST_DEVICE float operator()(int row, int column) const {
    const float logit = logits.Row<float>(row)[column];
    return fabsf(logit) < INFINITY ? cap * tanhf(logit / cap) : NAN;
  }

  Matrix logits;
  float cap;
};

// As nn::Experts::clamped_swiglu. An overflow must reach the logits, so it is not clamped.
OUTRIDER_HOST_DEVICE inline float ClampedSwigluOf(float gate, float up) {
  constexpr float kLimit = 7;
  constexpr float kSlope = 1.702F;
  if (!(fabsf(gate) + fabsf(up) < INFINITY)) return NAN;
  gate = fminf(gate, kLimit);
  return gate / (1 + expf(-kSlope * gate)) * (fmaxf(fminf(up, kLimit), -kLimit) + 1);
}

template <typename T>
struct ConvolvedElements {
  OUTRIDER_HOST_DEVICE float operator()(int row, int column) const {
    const int columns = args.in.columns;
    float sum = 0;
    for (int tap = 0; tap < args.taps && tap <= row % args.period; ++tap) {
      const int at = tap * columns + column;
      const auto shift = static_cast<float>(args.shifts.Row<T>(row)[at / args.group]);
      const auto value = static_cast<float>(args.in.Row<T>(row - tap)[column]);
      sum = fmaf(args.kernel[at] + shift, value, sum);
    }
    return sum;
  }

  ConvolutionArgs args;
};

}  // namespace outrider
