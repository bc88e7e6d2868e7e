#include "runtime/cuda/gpu_survey.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <array>
#include <cstdlib>
#include <fstream>

namespace outrider {
namespace {

// From the driver's API, whose header a build without the toolkit lacks.
constexpr int kStubLibrary = 34;
constexpr int kNoDevice = 100;
constexpr int kSystemNotReady = 802;
constexpr int kDriverMismatch = 803;
constexpr int kNoForwardCompatibility = 804;
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;

constexpr int kLeastCapability = 8;

struct DriverRefusal {
  int code;
};

class NvidiaDriver {
 public:
  explicit NvidiaDriver(void* library) : library_(library) {}

  // Throws DriverRefusal.
  template <typename... Arguments>
  void Call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
    const int code = function != nullptr ? function(arguments...) : kStubLibrary;
    if (code != 0) throw DriverRefusal{code};
  }

 private:
  void* library_;
};

bool BusHasGpu(const std::filesystem::path& devices) {
  const auto read = [](const std::filesystem::path& file) {
    std::string word;
    std::ifstream(file) >> word;
    return word;
  };
  std::error_code unreadable;
  for (const auto& device : std::filesystem::directory_iterator(devices, unreadable)) {
    // NVIDIA's display controllers, and not its bridges or sound cards.
    if (read(device.path() / "vendor") == "0x10de" &&
        read(device.path() / "class").starts_with("0x03")) {
      return true;
    }
  }
  return false;
}

std::string DriverFor(int cuda_major) {
  if (cuda_major == 12) return "NVIDIA's driver 525 or later";
  if (cuda_major == 13) return "NVIDIA's driver 580 or later";
  return "a current NVIDIA driver";
}

std::string ExplainDriverRefusal(int code) {
  switch (code) {
    case kStubLibrary:
      return "libcuda.so.1 is a stub, not the driver's: take its folder out of LD_LIBRARY_PATH";
    case kNoDevice:
      if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
        return fmt::format("CUDA_VISIBLE_DEVICES='{}' shows no GPU: correct it, or unset it",
                           visible);
      }
      return "the driver shows no GPU: see that nvidia-smi lists one, and start a container with "
             "--gpus all";
    case kSystemNotReady:
      return "the GPUs' fabric is not ready: start the service nvidia-fabricmanager";
    case kDriverMismatch:
      return "the driver's library and its kernel module differ in version, as after an upgrade: "
             "restart the machine";
    case kNoForwardCompatibility:
      return "this GPU cannot use CUDA's forward compatibility: remove cuda-compat, and upgrade "
             "the driver";
    default:
      return fmt::format("the driver fails with CUDA error {}: see what nvidia-smi and dmesg say",
                         code);
  }
}

// Of a driver that has started. Throws DriverRefusal.
std::optional<std::string> WhatIsTooOld(const NvidiaDriver& driver, int cuda_major) {
  // The GPU comes first, since no driver would mend it.
  int gpu = 0;
  int major = 0;
  int minor = 0;
  driver.Call("cuDeviceGet", &gpu, 0);
  driver.Call("cuDeviceGetAttribute", &major, kCapabilityMajor, gpu);
  driver.Call("cuDeviceGetAttribute", &minor, kCapabilityMinor, gpu);
  if (major < kLeastCapability) {
    std::array<char, 256> name = {};
    driver.Call("cuDeviceGetName", name.data(), static_cast<int>(name.size()) - 1, gpu);
    return fmt::format(
        "the {} has compute capability {}.{}, and {}.0 (Ampere) or later is needed: if there is "
        "a newer GPU, name it in CUDA_VISIBLE_DEVICES",
        name.data(), major, minor, kLeastCapability);
  }
  int version = 0;
  driver.Call("cuDriverGetVersion", &version);
  if (version / 1000 >= cuda_major) return std::nullopt;
  return fmt::format("the driver supports CUDA {}.{}, and this build needs CUDA {}: install {}",
                     version / 1000, version % 1000 / 10, cuda_major, DriverFor(cuda_major));
}

}  // namespace

GpuSurvey SurveyGpus(int cuda_major, const GpuSources& sources) {
  GpuSurvey survey = {.present = BusHasGpu(sources.pci_devices)};
  void* library = dlopen(sources.driver.c_str(), RTLD_NOW);
  if (library == nullptr) {
    survey.obstacle = !survey.present
                          ? "no NVIDIA GPU or driver was found"
                          : fmt::format(
                                "the driver does not load ({}): install {}, and start a container "
                                "with --gpus all",
                                dlerror(), DriverFor(cuda_major));
    return survey;
  }
  try {
    const NvidiaDriver driver(library);
    driver.Call("cuInit", 0U);
    driver.Call("cuDeviceGetCount", &survey.visible);
    // Under WSL and in some sandboxes, the bus does not show it.
    survey.present = true;
    survey.obstacle = WhatIsTooOld(driver, cuda_major);
  } catch (const DriverRefusal& refusal) {
    survey.present |= refusal.code != kNoDevice && refusal.code != kStubLibrary;
    survey.obstacle = ExplainDriverRefusal(refusal.code);
  }
  return survey;
}

}  // namespace outrider
