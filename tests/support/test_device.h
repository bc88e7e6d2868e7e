#pragma once

#include <cstdlib>
#include <iostream>
#include <memory>
#include <string_view>
#include <vector>

#include "runtime/cpu/cpu_device.h"
#include "runtime/cuda/cuda_device.h"

namespace outrider::test {

// Whether OUTRIDER_TEST_DEVICE asks for the GPU. If it does and there is none, exits as skipped.
inline bool TestingOnGpu() {
  const char* name = std::getenv("OUTRIDER_TEST_DEVICE");
  if (name == nullptr || std::string_view(name) != "cuda") return false;
  if (const auto reason = WhyNoCuda()) {
    std::cout << "skipped: " << *reason << '\n' << std::flush;
    std::_Exit(77);
  }
  return true;
}

// The device under test, once for each activation type that it has.
inline std::vector<std::unique_ptr<Device>> TestDevices() {
  std::vector<std::unique_ptr<Device>> devices;
  if (TestingOnGpu()) {
    devices.push_back(MakeCudaDevice({.activation_type = DType::kBFloat16}));
    devices.push_back(MakeCudaDevice({.activation_type = DType::kFloat16}));
  } else {
    devices.push_back(MakeCpuDevice(2));
  }
  return devices;
}

}  // namespace outrider::test
