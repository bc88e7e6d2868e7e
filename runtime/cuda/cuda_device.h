// This header works in any build and on any machine, and reports what is missing.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "outrider/device.h"
#include "outrider/model_shape.h"
#include "outrider/rows.h"

namespace outrider {

struct CudaOptions {
  // kBFloat16 or kFloat16.
  DType activation_type = DType::kBFloat16;
  bool use_graphs = true;
  // Leaves every matrix product to cuBLASLt, as the yardstick of benchmarks.
  bool only_cublas = false;
  // Among the visible GPUs.
  int ordinal = 0;
};

// Why the first GPU cannot be used and what would mend that, or nothing if it can.
std::optional<std::string> WhyNoCuda();

// Whether there is an NVIDIA GPU, usable or not.
bool MachineHasGpu();

// How many GPUs are visible.
int CudaDeviceCount();

// Opens a GPU, for the calling thread. Throws Error if WhyNoCuda has a reason.
std::unique_ptr<Device> MakeCudaDevice(const CudaOptions& options);

}  // namespace outrider
