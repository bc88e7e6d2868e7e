// Takes the place of the CUDA device in a build without the toolkit.
#include "outrider/error.h"
#include "runtime/cuda/cuda_device.h"

namespace outrider {

std::optional<std::string> WhyNoCuda() { return "this build has no CUDA support"; }

int CudaDeviceCount() { return 0; }

std::unique_ptr<Device> MakeCudaDevice(const CudaOptions& /*options*/) {
  throw Error("cannot use the GPU: " + *WhyNoCuda());
}

}  // namespace outrider
