// Kernels that make each row on its own. Matrices are 16-bit, with a multiple of 8 columns.
#pragma once

#include "core/internal/operations.h"
#include "kernel_parts/queue.h"
#include "runtime/routing.h"

namespace outrider {

// Whether the GPU runs code that was compiled for Hopper or later, and not for an older one.
bool HasHopperCode();

void LaunchRmsNorm(const CudaQueue& queue, const RmsNormArgs& args);
void LaunchGate(const CudaQueue& queue, nn::Activation activation, const Matrix& gate_up,
                const Matrix& out);
void LaunchSumExperts(const CudaQueue& queue, const ExpertSum& sum, const Matrix& out);
// As Operations::ScaleAdd, so also for float32 of any width.
void LaunchScaleAdd(const CudaQueue& queue, const Matrix& in, float factor, const Matrix& addend,
                    const Matrix& out);
// With no pair_experts, every row gets the first bias.
void LaunchAddBias(const CudaQueue& queue, const Matrix& matrix, const ExpertBias& bias);
void LaunchClampedSwiglu(const CudaQueue& queue, const Matrix& gate_up, const ExpertBias& bias,
                         const Matrix& out);
// As InternalOperations::CapLogits.
void LaunchCapLogits(const CudaQueue& queue, const Matrix& logits, float cap);
void LaunchSquash(const CudaQueue& queue, nn::Curve curve, const Matrix& in, const Matrix& factor,
                  const Matrix& out);
void LaunchConvolve(const CudaQueue& queue, const ConvolutionArgs& args);
// As Operations::CopyRows. An index outside `in` gives zeros.
void LaunchCopyRows(const CudaQueue& queue, const Matrix& in, const int32_t* rows,
                    const Matrix& out);
// As InternalOperations::ZeroNonFinite, so of any float type and width.
void LaunchZeroNonFinite(const CudaQueue& queue, const Matrix& matrix, uint8_t* found);
// `values` may be pinned host memory.
void LaunchScatter(const CudaQueue& queue, int32_t* to, const IndexedValue* values, int count);

}  // namespace outrider
