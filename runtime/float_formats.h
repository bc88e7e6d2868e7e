// Float tensors on the host, for loading and for tests.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernel_parts/float_formats.h"
#include "kernel_parts/stored_floats.h"
#include "outrider/checkpoint.h"
#include "outrider/device.h"
#include "outrider/types.h"

namespace outrider {

inline uint16_t ToFloat16(float value) {
  return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
}

// The elements of float tensors, end to end.
inline std::vector<float> JoinAsFloats(std::span<const StoredTensor> parts) {
  std::vector<float> values;
  for (const StoredTensor& part : parts) {
    for (int64_t i = 0, count = part.Elements(); i < count; ++i) values.push_back(FloatAt(part, i));
  }
  return values;
}

inline DeviceArray<float> UploadAsFloats(Device& device, std::span<const StoredTensor> parts) {
  for (const StoredTensor& part : parts) RequireFinite(part, device.ActivationType());
  const std::vector<float> values = JoinAsFloats(parts);
  DeviceArray<float> vector(device, values.size());
  vector.Upload(values);
  return vector;
}

}  // namespace outrider
