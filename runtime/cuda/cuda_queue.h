#pragma once

#include <cuda_runtime_api.h>

namespace outrider {

// Where and how kernels are launched. The device owns the stream.
struct CudaQueue {
  cudaStream_t stream = nullptr;
  int multiprocessors = 0;
  // Programmatic dependent launch, which needs Hopper or later.
  bool overlap_launches = false;
};

}  // namespace outrider
