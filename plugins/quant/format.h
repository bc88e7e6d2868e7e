// What every source of weights is brought to, on either device: a code for each weight, and a scale
// and a zero point for each group of an output's inputs.
#pragma once

#include <algorithm>
#include <bit>

#include "outrider/types.h"

namespace outrider::quant {

// An integer code stands for (code - zero) × scale, an NF4 code for Nf4Value(code) × scale, an FP8
// code for FromE4m3(code) × scale, and an FP4 code for Fp4Value(code) × scale. MXFP4's scales are
// powers of two.
enum class Coding { kInt4, kInt8, kNf4, kFp8, kMxFp4, kNvFp4 };

OUTRIDER_HOST_DEVICE constexpr bool IsFp4(Coding coding) {
  return coding == Coding::kMxFp4 || coding == Coding::kNvFp4;
}
OUTRIDER_HOST_DEVICE constexpr bool HasZeroPoints(Coding coding) {
  return coding == Coding::kInt4 || coding == Coding::kInt8;
}

OUTRIDER_HOST_DEVICE constexpr int BitsOf(Coding coding) {
  return coding == Coding::kInt8 || coding == Coding::kFp8 ? 8 : 4;
}

OUTRIDER_HOST_DEVICE constexpr float Nf4Value(int code) {
  constexpr float kValues[] = {
      -1,         -0.6961928F, -0.5250731F, -0.3949175F, -0.2844414F, -0.1847734F, -0.0910500F, 0,
      0.0795803F, 0.1609302F,  0.2461123F,  0.3379152F,  0.4407098F,  0.5626170F,  0.7229568F,  1};
  return kValues[code];
}

// E2M1.
inline constexpr float kLargestFp4 = 6;
OUTRIDER_HOST_DEVICE constexpr float Fp4Value(int code) {
  constexpr float kSizes[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, kLargestFp4};
  return code < 8 ? kSizes[code] : -kSizes[code - 8];
}

struct GroupScale {
  float scale = 0;
  int zero = 0;
};

// A group's size is a multiple of this, or else a whole row. NVFP4's alone is half of it.
inline constexpr int kLeastGroup = 32;
inline constexpr int kLeastFp8Group = 128;
inline constexpr int kWholeRow = 1 << 30;

// Checkpoints in blocks give each run of so many outputs the same scales.
inline constexpr int kLeastScaleRun = 16;

struct Grouping {
  bool operator==(const Grouping&) const = default;

  Coding coding = Coding::kInt4;
  // Inputs that share a scale. A row's last group may be shorter.
  int size = kWholeRow;
  // For FP8: whether a device that can multiplies in FP8, with each row of the input scaled by
  // itself.
  bool fp8_activations = false;
};

inline constexpr Grouping kMxFp4 = {Coding::kMxFp4, kLeastGroup};
inline constexpr Grouping kNvFp4 = {Coding::kNvFp4, kLeastGroup / 2};

struct MatrixFormat {
  MatrixFormat(const Grouping& grouping, int output_count, int input_count)
      : coding(grouping.coding),
        outputs(output_count),
        inputs(input_count),
        span_shift(std::countr_zero<unsigned>(
            grouping.size >= inputs && !IsFp4(coding) ? kWholeRow : grouping.size)),
        fp8_activations(grouping.fp8_activations) {}

  // Scales are stored for spans of a power of two inputs, of which a group may have several.
  OUTRIDER_HOST_DEVICE int SpansIn(int input_count) const {
    return ((input_count - 1) >> span_shift) + 1;
  }

  Coding coding;
  int outputs;
  int inputs;
  int span_shift;
  bool fp8_activations;
  // So many matrices of that size lie one after another, each padded as if it were alone.
  int matrices = 1;
  // Whether each run of kLeastScaleRun outputs has one scale for a span.
  bool runs_share_scales = false;
};

}  // namespace outrider::quant
