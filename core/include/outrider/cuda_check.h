// For code that calls CUDA itself. Needs the toolkit.
#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include "outrider/device.h"
#include "outrider/error.h"

namespace outrider {

// Throws DeviceError unless `result` is success. After a launch, pass cudaGetLastError().
inline void CheckCuda(cudaError_t result, const char* what) {
  if (result != cudaSuccess) {
    throw DeviceError(std::string("CUDA failed in ") + what + ": " + cudaGetErrorString(result));
  }
}

inline cudaStream_t StreamOf(Device& device) { return static_cast<cudaStream_t>(device.Stream()); }

}  // namespace outrider
