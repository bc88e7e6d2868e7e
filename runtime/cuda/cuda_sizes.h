// Sizes that both the CUDA device and the memory plan need. No toolkit is required.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

#include "outrider/types.h"

namespace outrider {

// Powers of two up to 8 rows, steps of 8 up to 64, and then eight buckets for each doubling.
constexpr int CudaRowBucket(int rows) {
  const auto power = static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::max(rows, 1))));
  const int step = std::max(8, power / 16);
  return std::min(power, CeilDiv(std::max(rows, 1), step) * step);
}

// The sampler gives each block this many logits of a row.
inline constexpr int kSamplerChunk = 2048;

// An upper bound: 192 bytes for a row's settings, cut-off and query, and 32 for each chunk's
// result.
constexpr size_t CudaSamplerWorkspaceBytes(int rows, int vocabulary) {
  return static_cast<size_t>(rows) * (192 + 32 * CeilDiv(vocabulary, kSamplerChunk));
}

// For what CUDA itself allocates after the plan is made: kernel code, graphs and cuBLAS's tables.
inline constexpr size_t kCudaReserveBytes = size_t{1} << 30;
// For NCCL's code and buffers.
inline constexpr size_t kNcclReserveBytes = size_t{1} << 30;

}  // namespace outrider
