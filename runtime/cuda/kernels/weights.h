// Kernels for load time. All pointers are device memory, and outputs are 16-bit unless stated.
#pragma once

#include <cstdint>

#include "kernel_parts/queue.h"
#include "outrider/checkpoint.h"
#include "outrider/matrix.h"

namespace outrider {

void LaunchConvert(const CudaQueue& queue, const void* from, DType from_type, void* to,
                   DType to_type, int64_t count);
void LaunchFillDummy(const CudaQueue& queue, const DummyValues& values, void* to, DType type,
                     int64_t count);

// Fills the operands of a product whose every sum is exactly 0 and whose rows are all alike. What
// it computes is rounding error alone, which any change in the order of additions changes.
void LaunchFillCancelling(const CudaQueue& queue, const Matrix& weights, const Matrix& in);
// Sets *differs to 1 if any row of `matrix`, of any float type, differs in a bit from `expected`.
void LaunchCompareRows(const CudaQueue& queue, const Matrix& matrix, const void* expected,
                       int32_t* differs);

}  // namespace outrider
