#include "runtime/cuda/cuda_library.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include "outrider/error.h"
#include "runtime/cuda/gpu_survey.h"

namespace outrider {
namespace {

// The toolkit's major version, or 0 in a build without it.
constexpr int kCudaMajor = OUTRIDER_CUDA_MAJOR;

struct GpuAccess {
  GpuSurvey gpus;
  // Null if there is an obstacle.
  const CudaLibrary* library = nullptr;
};

GpuAccess FindGpuAccess() {
  GpuAccess access = {SurveyGpus(kCudaMajor)};
  std::optional<std::string>& obstacle = access.gpus.obstacle;
  if (kCudaMajor == 0) {
    obstacle =
        "this build has no CUDA support: install the CUDA Toolkit 12 or later from "
        "https://developer.nvidia.com/cuda-downloads, and build again";
  }
  if (obstacle) return access;

  if (void* library = dlopen("$ORIGIN/../lib/liboutrider_cuda_device.so", RTLD_NOW)) {
    access.library = static_cast<const CudaLibrary*>(dlsym(library, "outrider_cuda_library"));
  }
  if (access.library != nullptr) return access;
  const std::string cause = dlerror();
  obstacle = cause.find("libcublas") != std::string::npos
                 ? fmt::format(
                       "cuBLAS {} does not load ({}): install it, as pip does with Outrider's "
                       "wheel, or add its folder to LD_LIBRARY_PATH",
                       kCudaMajor, cause)
                 : fmt::format("the CUDA device does not load ({}): install Outrider again", cause);
  return access;
}

const GpuAccess& TheGpuAccess() {
  static const GpuAccess access = FindGpuAccess();
  return access;
}

}  // namespace

std::optional<std::string> WhyNoCuda() { return TheGpuAccess().gpus.obstacle; }

bool MachineHasGpu() { return TheGpuAccess().gpus.present; }

int CudaDeviceCount() { return TheGpuAccess().gpus.visible; }

const CudaLibrary& LoadCudaLibrary() {
  if (const auto obstacle = WhyNoCuda()) throw Error("cannot use the GPU: " + *obstacle);
  return *TheGpuAccess().library;
}

std::unique_ptr<Device> MakeCudaDevice(const CudaOptions& options) {
  return LoadCudaLibrary().open_cuda_device(options);
}

}  // namespace outrider
