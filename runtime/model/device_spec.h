#pragma once

#include <cstddef>

#include "outrider/model_shape.h"
#include "outrider/rows.h"
#include "outrider/types.h"

namespace outrider {

// What a device would allocate, known without opening one.
struct DeviceSpec {
  DeviceKind kind = DeviceKind::kCpu;
  DType activation_type = DType::kFloat32;

  // As Device::RowBucket.
  int RowBucket(int rows) const;
  // Of an unquantized matrix that is stored as `stored`.
  size_t WeightBytes(DType stored) const;
  size_t AttentionWorkspaceBytes(const AttentionShape& shape, const PassLimits& limits) const;
  // A sampler, and what the device's own libraries take.
  size_t OverheadBytes(int logit_rows, int vocabulary) const;
};

}  // namespace outrider
