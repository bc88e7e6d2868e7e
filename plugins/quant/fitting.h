// Chooses the scale and zero point for a group of float weights. The same on host and device.
#pragma once

#include <algorithm>

#include "source.h"

namespace outrider::quant {

// Scales are exact in both of a GPU's types, so that codes are chosen for the scale that is used.
OUTRIDER_HOST_DEVICE inline float Representable(float scale) {
  return FromBFloat16(ToBFloat16(std::max(scale, 0x1p-24F)));
}

class WeightGroup {
 public:
  OUTRIDER_HOST_DEVICE WeightGroup(const Source& source, int64_t index)
      : source_(source),
        output_(static_cast<int>(index / source.Groups())),
        begin_(static_cast<int>(index % source.Groups()) * source.grouping.size),
        end_(begin_ + std::min(source.grouping.size, source.inputs - begin_)) {
    for (int input = begin_; input < end_; ++input) {
      const float weight = source_.weights.At(output_, input);
      // So written that a NaN stays.
      lowest_ = weight >= lowest_ || lowest_ != lowest_ ? lowest_ : weight;
      highest_ = std::max(highest_, weight);
    }
  }

  OUTRIDER_HOST_DEVICE GroupScale Fit() const {
    const float largest = std::max(-lowest_, highest_);
    if (!IsFiniteAs(source_.decoded_type, largest)) {
      *source_.not_finite = 1;
      return {1};
    }
    // FP8's scales stay in float32.
    if (source_.grouping.coding == Coding::kFp8)
      return {std::max(largest / kLargestE4m3, 0x1p-64F)};
    if (source_.grouping.coding == Coding::kNf4) return {largest};
    if (source_.grouping.coding == Coding::kNvFp4) return {Representable(largest / kLargestFp4)};
    if (source_.grouping.coding == Coding::kMxFp4)
      return {exp2f(ceilf(log2f(Representable(largest / kLargestFp4))))};
    if (source_.grouping.coding == Coding::kInt8) return {Representable(largest / 127), 128};
    return SearchClipping();
  }

 private:
  static constexpr int kClips = 4;
  static constexpr int kCandidates = kClips * kClips;
  static constexpr float kClipStep = 0.05F;
  static constexpr float kMost = 15;

  // Tries clipping each end of the range by several amounts, and takes the least squared error.
  OUTRIDER_HOST_DEVICE GroupScale SearchClipping() const {
    float scales[kCandidates];
    float inverses[kCandidates];
    float zeros[kCandidates];
    float errors[kCandidates] = {};
    for (int low_clip = 0, i = 0; low_clip < kClips; ++low_clip) {
      for (int high_clip = 0; high_clip < kClips; ++high_clip, ++i) {
        const float low = lowest_ * (1 - kClipStep * low_clip);
        const float high = highest_ * (1 - kClipStep * high_clip);
        scales[i] = Representable((high - low) / kMost);
        inverses[i] = 1 / scales[i];
        zeros[i] = NearestCode(-low * inverses[i], 0, kMost);
      }
    }
    for (int input = begin_; input < end_; ++input) {
      const float weight = source_.weights.At(output_, input);
      for (int i = 0; i < kCandidates; ++i) {
        const float code = NearestCode(weight * inverses[i], zeros[i], kMost);
        const float error = (code - zeros[i]) * scales[i] - weight;
        errors[i] += error * error;
      }
    }
    GroupScale best = {scales[0], static_cast<int>(zeros[0])};
    float least = errors[0];
    for (int i = 1; i < kCandidates; ++i) {
      if (!(errors[i] < least)) continue;
      least = errors[i];
      best = {scales[i], static_cast<int>(zeros[i])};
    }
    return best;
  }

  const Source& source_;
  int output_;
  int begin_;
  int end_;
  // The range always holds 0, so that a zero point exists.
  float lowest_ = 0;
  float highest_ = 0;
};

// Fills source.fitted, a group for each call.
struct FitGroups {
  int64_t Count() const { return int64_t{source.outputs} * source.Groups(); }
  OUTRIDER_HOST_DEVICE void operator()(int64_t index) const {
    source.fitted[index] = WeightGroup(source, index).Fit();
  }

  Source source;
};

}  // namespace outrider::quant
