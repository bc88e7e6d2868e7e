// All of the runtime that needs CUDA's libraries lies in liboutrider_cuda_device.so, which is
// loaded only where there is a GPU. So one build starts on any machine.
#pragma once

#include <memory>
#include <string>

#include "runtime/cuda/cuda_device.h"
#include "runtime/exchange.h"

namespace outrider {

// nccl_exchange.h describes the last three.
struct CudaLibrary {
  std::unique_ptr<Device> (*open_cuda_device)(const CudaOptions& options);
  std::string (*nccl_gpu_identity)();
  std::string (*make_nccl_id)();
  std::unique_ptr<Exchange> (*make_nccl_exchange)(Device& device, const std::string& id, int rank,
                                                  int ranks);
};

// Throws Error if WhyNoCuda has a reason. The library stays loaded until the process ends.
const CudaLibrary& LoadCudaLibrary();

}  // namespace outrider

// The library's entry point.
extern "C" const outrider::CudaLibrary outrider_cuda_library;
