#pragma once

#include <cstddef>

#include "outrider/device_sizes.h"

namespace outrider {

// A device that is chosen, but not yet opened.
struct DeviceSpec final : DeviceSizes {
  DeviceSpec() = default;
  DeviceSpec(DeviceKind device_kind, DType type) : kind(device_kind), activation_type(type) {}

  int RowBucket(int rows) const override;
  size_t WeightBytes(DType stored) const override;
  size_t AttentionWorkspaceBytes(const AttentionShape& shape,
                                 const PassLimits& limits) const override;
  // A sampler, and what the device's own libraries take.
  size_t OverheadBytes(int logit_rows, int vocabulary) const;

  DeviceKind kind = DeviceKind::kCpu;
  DType activation_type = DType::kFloat32;
};

}  // namespace outrider
