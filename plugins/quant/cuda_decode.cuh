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

// An integer put into a float's lowest bits reads as itself plus this.
template <typename T>
__host__ __device__ constexpr int CodeBias(Coding coding) {
  if (kIsHalf<T>) return 1024;
  return coding == Coding::kInt8 ? -128 : 128;
}

template <typename T>
__device__ PairOf<T> BiasedCodes(Coding coding, uint32_t bits) {
  const uint32_t mask = coding == Coding::kInt8 ? 0x00FF00FF : 0x000F000F;
  if (kIsHalf<T>) return AsPair<T>(MaskAndFlip(bits, mask, 0x64006400));
  if (coding != Coding::kInt8) return AsPair<T>(MaskAndFlip(bits, mask, 0x43004300));
  // A bfloat16 has room for seven bits. The eighth chooses between subtracting 128 and 256.
  return __hsub2(AsPair<T>(MaskAndFlip(bits, 0x007F007F, 0x43004300)),
                 AsPair<T>(MaskAndFlip(bits, 0x00800080, 0x43804380)));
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

// A lane's scales for one span: those of its two outputs.
template <Coding kCoding>
using LaneScales = std::conditional_t<kCoding == Coding::kNf4, uint32_t, uint2>;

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
  } else if constexpr (kCoding == Coding::kFp8) {
    // Moved into a float16, a code is worth 1/256 of its value.
    const uint32_t codes = word >> BitOf(kCoding, pair, 0);
    const float2 values =
        __half22float2(AsPair<__half>((codes << 7 & 0x3F803F80) | (codes << 8 & 0x80008000)));
    const float scale = 256 * __uint_as_float(upper ? scales.y : scales.x);
    return PackPair<T>(values.x * scale, values.y * scale);
  } else {
    const PairOf<T> scale_and_zero = AsPair<T>(upper ? scales.y : scales.x);
    const PairOf<T> codes = BiasedCodes<T>(kCoding, word >> BitOf(kCoding, pair, 0));
    return AsBits(__hmul2_rn(__hsub2(codes, both(scale_and_zero.y)), both(scale_and_zero.x)));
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
  });
}

}  // namespace outrider::quant
