#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace outrider {

struct GpuSurvey {
  // Whether the machine has an NVIDIA GPU, usable or not.
  bool present = false;
  int visible = 0;
  // Why the first GPU cannot be used, and what would mend that.
  std::optional<std::string> obstacle;
};

struct GpuSources {
  std::filesystem::path driver = "libcuda.so.1";
  std::filesystem::path pci_devices = "/sys/bus/pci/devices";
};

// Asks the PCI bus and NVIDIA's driver whether code from that version of CUDA could run. It needs
// nothing of the toolkit's. The driver stays loaded.
GpuSurvey SurveyGpus(int cuda_major, const GpuSources& sources = {});

}  // namespace outrider
