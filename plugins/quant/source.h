// Reads codes and scales from a module's tensors, which lie in device memory as the checkpoint has
// them. For host and device.
#pragma once

#include <algorithm>
#include <cstdint>

#include "format.h"
#include "kernel_parts/float_formats.h"
#include "outrider/checkpoint.h"

namespace outrider::quant {

// In elements. An index is an input or a group.
struct Strides {
  int64_t output = 0;
  int64_t index = 0;
};

struct Floats {
  OUTRIDER_HOST_DEVICE float At(int output, int index) const {
    const int64_t at = first + output * strides.output + index * strides.index;
    if (data == nullptr) return dummy.At(at);
    if (type == DType::kFloat32) return static_cast<const float*>(data)[at];
    if (type == DType::kFloat8) return FromE4m3(static_cast<const uint8_t*>(data)[at]);
    if (type == DType::kExponent8) return FromE8m0(static_cast<const uint8_t*>(data)[at]);
    const uint16_t bits = static_cast<const uint16_t*>(data)[at];
    return type == DType::kBFloat16 ? FromBFloat16(bits) : FromFloat16(bits);
  }

  // Null means `dummy`.
  const void* data = nullptr;
  DType type = DType::kFloat32;
  Strides strides;
  DummyValues dummy;
  int64_t first = 0;
};

// Unsigned integers, several to a word, the first in the lowest bits.
struct PackedInts {
  enum class Packs { kIndexes, kOutputs, kOutputsEvensFirst };

  OUTRIDER_HOST_DEVICE int At(int output, int index) const {
    const int per_word = 32 / bits;
    int& packed = packs == Packs::kIndexes ? index : output;
    int place = packed % per_word;
    if (packs == Packs::kOutputsEvensFirst) place = place / 2 + place % 2 * per_word / 2;
    packed /= per_word;
    const uint32_t word = (words[output * strides.output + index * strides.index] ^ flip) + addend;
    return static_cast<int>(word >> (place * bits) & ((1U << bits) - 1));
  }

  const uint32_t* words = nullptr;
  int bits = 4;
  Packs packs = Packs::kIndexes;
  // In words.
  Strides strides;
  // Applied to a whole word.
  uint32_t flip = 0;
  uint32_t addend = 0;
};

// The nearest code from 0 to `most`, as a float so that loops over it vectorize. NaN gives 0.
OUTRIDER_HOST_DEVICE inline float NearestCode(float steps, float zero, float most) {
  constexpr float kRounder = 0x1.8p23F;
  const float code = steps + kRounder - kRounder + zero;
  const float floored = code > 0 ? code : 0;
  return floored < most ? floored : most;
}

OUTRIDER_HOST_DEVICE inline int NearestNf4Code(float ratio) {
  int code = 0;
  for (int next = 1; next < 16; ++next) {
    code += ratio > (Nf4Value(next - 1) + Nf4Value(next)) / 2 ? 1 : 0;
  }
  return code;
}

OUTRIDER_HOST_DEVICE inline int NearestFp4Code(float ratio) {
  int code = ratio < 0 ? 8 : 0;
  for (int next = 1; next < 8; ++next)
    code += fabsf(ratio) > (Fp4Value(next - 1) + Fp4Value(next)) / 2 ? 1 : 0;
  return code;
}

// One module: either `weights` with `fitted` scales, or `codes` with `scales` and maybe `zeros`.
struct Source {
  OUTRIDER_HOST_DEVICE int Groups() const { return CeilDiv(inputs, grouping.size); }

  // Past the last input come its scale and a code of 0.
  OUTRIDER_HOST_DEVICE GroupScale ScaleAt(int output, int input) const {
    const int group = std::min(input, inputs - 1) / grouping.size;
    if (fitted != nullptr) return fitted[int64_t{output} * Groups() + group];
    if (grouping.coding == Coding::kFp8) return {scales.At(output, group)};
    if (IsFp4(grouping.coding)) {
      const float scale = scales.At(output, group) * global_scale;
      if (!IsFiniteAs(decoded_type, scale * kLargestFp4)) *not_finite = 1;
      return {scale};
    }
    return {scales.At(output, group),
            zeros.words != nullptr ? zeros.At(output, group) : 1 << (codes.bits - 1)};
  }

  // `group` is ScaleAt(output, input).
  OUTRIDER_HOST_DEVICE uint32_t CodeAt(int output, int input, const GroupScale& group) const {
    if (input >= inputs) return 0;
    if (grouping.coding == Coding::kFp8) return Fp8CodeAt(output, input, group.scale);
    if (fitted == nullptr) return codes.At(output, order != nullptr ? order[input] : input);
    const float steps = weights.At(output, input) / group.scale;
    if (grouping.coding == Coding::kNf4) return NearestNf4Code(steps);
    if (IsFp4(grouping.coding)) return NearestFp4Code(steps);
    return static_cast<uint32_t>(
        NearestCode(steps, group.zero, (1 << BitsOf(grouping.coding)) - 1));
  }

  // Never NaN.
  OUTRIDER_HOST_DEVICE uint32_t Fp8CodeAt(int output, int input, float scale) const {
    const uint32_t code =
        fitted == nullptr ? codes.At(output, input) : ToE4m3(weights.At(output, input) / scale);
    if ((code & 0x7F) != 0x7F) return code;
    *not_finite = 1;
    return 0;
  }

  Grouping grouping;
  int outputs = 0;
  int inputs = 0;

  Floats weights;
  // [output][group].
  GroupScale* fitted = nullptr;
  // Fitting sets it to 1 if a weight is not finite in the type that it will be decoded to, ScaleAt
  // if a stored FP4 weight may not be, and CodeAt if a stored FP8 code is NaN.
  uint8_t* not_finite = nullptr;
  DType decoded_type = DType::kFloat32;

  PackedInts codes;
  Floats scales;
  // For FP4: multiplies them all.
  float global_scale = 1;
  PackedInts zeros;
  // If not null, the stored input that comes at each place, so that groups are contiguous.
  const int32_t* order = nullptr;
};

}  // namespace outrider::quant
