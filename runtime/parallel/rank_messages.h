// What rank 0 and the others both need for the messages of job.proto.
#pragma once

#include <cstring>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "outrider/device.h"
#include "outrider/job.pb.h"
#include "runtime/parallel/placement.h"

namespace outrider {

template <typename T>
std::string PackArray(std::span<const T> values) {
  static_assert(std::is_trivially_copyable_v<T>);
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

template <typename T>
std::vector<T> UnpackArray(const std::string& bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(T));
  return values;
}

// What one rank may count on. On the CPU, a machine's ranks share its memory.
inline MemoryInfo MemoryOfRank(const Device& device, const Placement& placement) {
  MemoryInfo memory = device.Memory();
  if (device.Kind() == DeviceKind::kCpu) memory.free_bytes /= placement.local_ranks;
  return memory;
}

}  // namespace outrider
