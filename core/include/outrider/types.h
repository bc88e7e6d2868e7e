#pragma once

#include <cstddef>
#include <cstdint>

// Marks a function that a kernel and its CPU twin share.
#ifdef __CUDACC__
#define OUTRIDER_HOST_DEVICE __host__ __device__
#else
#define OUTRIDER_HOST_DEVICE
#endif

namespace outrider {

using TokenId = int32_t;
using PageId = int32_t;
using RequestId = uint64_t;

// Tokens in a KV page.
inline constexpr int kPageTokens = 16;
// Never given to a request: padding rows write their KV here.
inline constexpr PageId kNullPage = 0;
// Nodes in a draft, its root included: one bit of a row's mask for each.
inline constexpr int kMaxDraftNodes = 64;

enum class DeviceKind { kCpu, kCuda };

// Arithmetic uses the first three. The others occur only in checkpoints and quantized data.
// kFloat8 is E4M3, and kExponent8 a power of two in E8M0.
enum class DType {
  kFloat32,
  kFloat16,
  kBFloat16,
  kInt64,
  kInt32,
  kInt8,
  kUInt8,
  kBool,
  kOther,
  kFloat8,
  kExponent8
};

// Bytes in one element; 0 for kOther.
constexpr size_t SizeOf(DType type) {
  switch (type) {
    case DType::kInt64:
      return 8;
    case DType::kFloat32:
    case DType::kInt32:
      return 4;
    case DType::kFloat16:
    case DType::kBFloat16:
      return 2;
    case DType::kInt8:
    case DType::kUInt8:
    case DType::kBool:
    case DType::kFloat8:
    case DType::kExponent8:
      return 1;
    case DType::kOther:
      break;
  }
  return 0;
}

template <typename T>
OUTRIDER_HOST_DEVICE constexpr T CeilDiv(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

// Pages that hold `tokens` tokens.
constexpr int PagesFor(int tokens) { return CeilDiv(tokens, kPageTokens); }

}  // namespace outrider
