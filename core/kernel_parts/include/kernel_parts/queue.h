#pragma once

#include <cuda_runtime_api.h>

namespace outrider {

// Where and how kernels are launched. The device owns the stream.
struct CudaQueue {
  cudaStream_t stream = nullptr;
  int multiprocessors = 0;
  // Then launches overlap, and the copy engine is used. The kernels must be compiled for it.
  bool is_hopper = false;
};

// A norm's kernel holds a row in its registers.
inline constexpr int kWidestNorm = 16384;
// With a sum of experts, it holds their parts too.
inline constexpr int kWidestSummingNorm = 4096;

}  // namespace outrider
