// Turns codes into tensor-core operands, in registers. Every kernel decodes through this, so a
// weight is the same 16-bit value at any row count: what its code stands for, rounded once.
#pragma once

#include <bit>
#include <type_traits>

#include "cuda_layout.h"
#include "kernel_parts/launch.cuh"
#include "kernel_parts/tensor_core.cuh"

namespace outrider::quant {

template <typename T>
inline constexpr bool kIsHalf = std::is_same_v<T, __half>;

template <typename T>
using PairOf = std::conditional_t<kIsHalf<T>, __half2, __nv_bfloat162>;

template <typename T>
__device__ PairOf<T> AsPair(uint32_t bits) {
  PairOf<T> pair;
  memcpy(static_cast<void*>(&pair), &bits, sizeof(bits));
  return pair;
}

template <typename Pair>
__device__ uint32_t AsBits(const Pair& pair) {
  uint32_t bits = 0;
  memcpy(&bits, static_cast<const void*>(&pair), sizeof(bits));
  return bits;
}

// (bits & mask) ^ flip in one instruction, which the compiler would not make of two constants.
__device__ inline uint32_t MaskAndFlip(uint32_t bits, uint32_t mask, uint32_t flip) {
  uint32_t result = 0;
  asm("lop3.b32 %0, %1, %2, %3, 0x6A;" : "=r"(result) : "r"(bits), "r"(mask), "r"(flip));
  return result;
}

// Bytes of (low, high) by the four lowest nibbles of `choice`. Unlike __byte_perm, it masks none.
__device__ inline uint32_t PickBytes(uint32_t low, uint32_t high, uint32_t choice) {
  uint32_t result = 0;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(choice));
  return result;
}

// In the lowest bits of a float16 of 1024, a code reads as their sum. In the lowest eight of a
// bfloat16 of 0, it reads as itself times 2⁻¹³³. The type's largest factor leaves that too small by
// this, which the scale makes up for.
template <typename T>
inline constexpr float kCodeShortfall = kIsHalf<T> ? 1 : 64;

// An integer code's scale and zero point, as CodesLessZero and DecodePair want them.
template <typename T>
__device__ PairOf<T> PackScale(const GroupScale& group) {
  const auto zero = static_cast<float>(group.zero);
  return {static_cast<T>(group.scale * kCodeShortfall<T>),
          static_cast<T>(kIsHalf<T> ? -1024 - zero : -zero / kCodeShortfall<T>)};
}

// Exactly (code - zero) / kCodeShortfall, for a pair of a word's codes.
template <typename T, Coding kCoding>
__device__ PairOf<T> CodesLessZero(uint32_t word, int pair, const PairOf<T>& zero) {
  const int bit = BitOf(kCoding, pair, 0);
  constexpr uint32_t kMask = kCoding == Coding::kInt8 ? 0x00FF00FF : 0x000F000F;
  if constexpr (kIsHalf<T>) {
    return __hadd2(AsPair<T>(MaskAndFlip(word >> bit, kMask, 0x64006400)), zero);
  } else {
    const uint32_t codes = kCoding == Coding::kInt8 && bit > 0
                               ? PickBytes(word, 0, 0x4341)
                               : word >> bit / 8 * 8 & kMask << bit % 8;
    // 2¹²⁷, or a sixteenth of that.
    return __hfma2(AsPair<T>(codes), AsPair<T>(bit % 8 == 0 ? 0x7F007F00 : 0x7D007D00), zero);
  }
}

// The bits of an NF4 value in T.
template <typename T>
__host__ __device__ constexpr uint32_t Nf4Bits(int code) {
  const auto bits = std::bit_cast<uint32_t>(Nf4Value(code));
  if (bits == 0 || !kIsHalf<T>) return (bits + 0x8000) >> 16;
  return (bits >> 16 & 0x8000) | ((bits & 0x7FFFFFFF) - (112U << 23) + 0x1000) >> 13;
}

// Byte `kByte` of the four NF4 values from `kFirst` on.
template <typename T, int kFirst, int kByte>
inline constexpr uint32_t kNf4Bytes = [] {
  uint32_t bytes = 0;
  for (int i = 0; i < 4; ++i) bytes |= (Nf4Bits<T>(kFirst + i) >> 8 * kByte & 0xFF) << 8 * i;
  return bytes;
}();

// That byte for four codes: `places` are their low three bits, and `halves` picks by the fourth.
template <typename T, int kByte>
__device__ uint32_t LookUpBytes(uint32_t places, uint32_t halves) {
  return PickBytes(PickBytes(kNf4Bytes<T, 0, kByte>, kNf4Bytes<T, 4, kByte>, places),
                   PickBytes(kNf4Bytes<T, 8, kByte>, kNf4Bytes<T, 12, kByte>, places), halves);
}

template <typename T>
__device__ PairOf<T> Nf4Pair(uint32_t word, int pair) {
  const int shift = pair / 2 * 16;
  const uint32_t places = (word & 0x77777777) >> shift;
  const uint32_t halves = MaskAndFlip(word >> 1, 0x44444444, 0x32103210) >> shift;
  return AsPair<T>(PickBytes(LookUpBytes<T, 0>(places, halves), LookUpBytes<T, 1>(places, halves),
                             pair % 2 == 0 ? 0x5140 : 0x7362));
}

// Undoes PlaceFp4, which leaves the values too small by a power of two.
template <typename T>
__device__ PairOf<T> Fp4Pair(uint32_t word, int pair) {
  const uint32_t bits =
      pair < 3 ? word << 3 * pair & 0x81C081C0
               : (word << 1 & 0x80008000) | (word >> 3 & 0x01800180) | (word >> 7 & 0x00400040);
  if constexpr (kIsHalf<T>)
    return __hmul2_rn(AsPair<T>((bits & 0x80008000) | (bits << 3 & 0x0E000E00)),
                      AsPair<T>(0x74007400));
  return __hmul2_rn(AsPair<T>(bits), AsPair<T>(0x7E807E80));
}

// A lane's scales for kLeastGroup inputs: those of its two outputs.
template <Coding kCoding>
using LaneScales = std::conditional_t<kCoding == Coding::kMxFp4, uint16_t,
                                      std::conditional_t<kCoding == Coding::kNf4, uint32_t, uint2>>;

template <Coding kCoding>
__device__ LaneScales<kCoding> LoadScales(const std::byte* span) {
  return reinterpret_cast<const LaneScales<kCoding>*>(span)[threadIdx.x % kWarpSize / 4];
}

// `upper` tells which of the lane's outputs the word belongs to.
template <typename T, Coding kCoding>
__device__ uint32_t DecodePair(uint32_t word, int pair, const LaneScales<kCoding>& scales,
                               bool upper) {
  const auto both = [](T value) { return PairOf<T>(value, value); };
  if constexpr (kCoding == Coding::kNf4) {
    return AsBits(__hmul2_rn(Nf4Pair<T>(word, pair),
                             both(upper ? AsPair<T>(scales).y : AsPair<T>(scales).x)));
  } else if constexpr (kCoding == Coding::kMxFp4) {
    const uint32_t exponents = PickBytes(scales, 0, upper ? 0x4141 : 0x4040) << 7;
    const PairOf<T> scale =
        kIsHalf<T> ? both(static_cast<T>(__uint_as_float(exponents << 16))) : AsPair<T>(exponents);
    return AsBits(__hmul2_rn(Fp4Pair<T>(word, pair), scale));
  } else if constexpr (kCoding == Coding::kNvFp4) {
    const PairOf<T> of_span = AsPair<T>(pair < 2 ? scales.x : scales.y);
    return AsBits(__hmul2_rn(Fp4Pair<T>(word, pair), both(upper ? of_span.y : of_span.x)));
  } else if constexpr (kCoding == Coding::kFp8) {
    // Moved into a float16, a code is worth 1/256 of its value.
    const uint32_t codes = word >> BitOf(kCoding, pair, 0);
    const float2 values =
        __half22float2(AsPair<__half>((codes << 7 & 0x3F803F80) | (codes << 8 & 0x80008000)));
    const float scale = 256 * __uint_as_float(upper ? scales.y : scales.x);
    return PackPair<T>(values.x * scale, values.y * scale);
  } else {
    const PairOf<T> scale_and_zero = AsPair<T>(upper ? scales.y : scales.x);
    return AsBits(__hmul2_rn(CodesLessZero<T, kCoding>(word, pair, both(scale_and_zero.y)),
                             both(scale_and_zero.x)));
  }
}

// The 16 x 16 operand for the `step`th 16 inputs of a chunk.
template <typename T, Coding kCoding>
__device__ void DecodeStep(const uint4& chunk, int step, const LaneScales<kCoding>& scales,
                           uint32_t (&operand)[4]) {
  constexpr int kStepsPerWord = WordInputs(kCoding) / 16;
  const uint32_t words[] = {step < kStepsPerWord ? chunk.x : chunk.z,
                            step < kStepsPerWord ? chunk.y : chunk.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    operand[i] =
        DecodePair<T, kCoding>(words[i % 2], step % kStepsPerWord * 2 + i / 2, scales, i % 2 == 1);
  }
}

// Calls action(T{}, std::integral_constant<Coding, coding>{}).
template <typename Action>
void WithTypeAndCoding(DType type, Coding coding, const Action& action) {
  WithElementType(type, [&](auto element) {
    if (coding == Coding::kInt4) action(element, std::integral_constant<Coding, Coding::kInt4>());
    if (coding == Coding::kInt8) action(element, std::integral_constant<Coding, Coding::kInt8>());
    if (coding == Coding::kNf4) action(element, std::integral_constant<Coding, Coding::kNf4>());
    if (coding == Coding::kFp8) action(element, std::integral_constant<Coding, Coding::kFp8>());
    if (coding == Coding::kMxFp4) action(element, std::integral_constant<Coding, Coding::kMxFp4>());
    if (coding == Coding::kNvFp4) action(element, std::integral_constant<Coding, Coding::kNvFp4>());
  });
}

}  // namespace outrider::quant
