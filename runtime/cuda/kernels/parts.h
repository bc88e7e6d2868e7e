// Kernels that put together what the ranks have sent. Exchange states what they do.
#pragma once

#include <cstdint>

#include "kernel_parts/queue.h"
#include "outrider/matrix.h"

namespace outrider {

struct Parts {
  const void* data = nullptr;
  DType type = DType::kBFloat16;
  int count = 0;
  // Of each.
  int64_t elements = 0;
};

void LaunchAddParts(const CudaQueue& queue, const Parts& parts, void* sum);
void LaunchJoinParts(const CudaQueue& queue, const Matrix& first_part, const Matrix& out);

}  // namespace outrider
