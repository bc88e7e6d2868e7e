#pragma once

#include <memory>
#include <span>

#include "kernel_parts/queue.h"
#include "outrider/checkpoint.h"
#include "outrider/device.h"
#include "outrider/linear.h"
#include "runtime/cuda/matmul.h"

namespace outrider {

// As Operations::LoadMatrix. The weights take the device's activation type. `matmul` must outlive
// it.
std::unique_ptr<DenseLinear> MakeCudaLinear(Device& device, const CudaQueue& queue, Matmul& matmul,
                                            std::span<const StoredTensor> parts,
                                            const LinearUse& use);

// As Operations::LoadExperts.
std::unique_ptr<Linear> MakeCudaExperts(Device& device, const CudaQueue& queue,
                                        std::span<const StoredTensor> parts,
                                        const ExpertRouting& routing);

// As Operations::BorrowMatrix. `matmul` must outlive the result.
std::unique_ptr<Linear> BorrowCudaMatrix(Matmul& matmul, const Matrix& weights,
                                         const LinearUse& use);

}  // namespace outrider
