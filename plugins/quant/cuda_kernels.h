// These queue kernels. `type` is the activation type.
#pragma once

#include "cuda_layout.h"
#include "cuda_plan.h"
#include "kernel_parts/queue.h"
#include "outrider/matrix.h"
#include "reordering.h"
#include "source.h"

namespace outrider::quant {

CudaQueue KernelQueue(Device& device);

// Then the weights have a layout that only LaunchFp8Gemm reads.
inline bool MultipliesInFp8(const CudaQueue& queue, const MatrixFormat& format) {
  return queue.is_hopper && format.fp8_activations;
}

void LaunchFit(const CudaQueue& queue, const Source& source);
void LaunchPack(const CudaQueue& queue, const Source& source, DType type, const CudaWeights& to,
                int first_output);
void LaunchFill(const CudaQueue& queue, const DummyValues& values, const Matrix& to);
void LaunchReorder(const CudaQueue& queue, const Reordering& reordering);

// Decodes the outputs from `first_output`, which begins a strip, into the rows of `to`.
void LaunchExpand(const CudaQueue& queue, const CudaWeights& weights, int first_output,
                  const Matrix& to);

// out = in × weightsᵀ. Each output is one chain of tensor-core steps in the order of the inputs,
// whatever the plan, which is also how the device's own product sums. It starts to read the weights
// while earlier kernels run.
void LaunchProduct(const CudaQueue& queue, const ProductPlan& plan, const CudaWeights& weights,
                   const Matrix& in, const Matrix& out);
// The same for experts.
void LaunchExpertProduct(const CudaQueue& queue, const CudaWeights& weights,
                         const ExpertRouting& routing, const Matrix& in, const Matrix& out);
// Either of those from Hopper's warpgroups, by whether `routing` has experts. A plain matrix is
// summed in segments, and needs a multiple of 64 inputs.
void LaunchDecodingGemm(const CudaQueue& queue, const GemmPlan& plan, const CudaWeights& weights,
                        const ExpertRouting& routing, const Matrix& in, const Matrix& out);
void LaunchFp8Gemm(const CudaQueue& queue, const GemmPlan& plan, const CudaWeights& weights,
                   const ExpertRouting& routing, const Fp8Input& in, const Matrix& out);

// These make that input: from a matrix, or from the result of a norm or a gate.
inline constexpr int kWidestQuantizedGate = 32768;
void LaunchQuantize(const CudaQueue& queue, const Matrix& in, const Fp8Input& to);
void LaunchQuantize(const CudaQueue& queue, const RmsNormArgs& norm, const Fp8Input& to);
void LaunchQuantize(const CudaQueue& queue, nn::Activation activation, const Matrix& gate_up,
                    const Fp8Input& to);

}  // namespace outrider::quant
