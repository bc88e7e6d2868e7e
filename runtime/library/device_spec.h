#pragma once

#include <cstddef>
#include <memory>

#include "outrider/device.h"
#include "outrider/device_sizes.h"

namespace outrider {

struct DeviceOptions {
  bool use_graphs = true;
  // 0 means a share of the cores.
  int cpu_threads = 0;
  // Among the ranks on this machine, which share its GPUs or its cores.
  int local_rank = 0;
  int local_ranks = 1;
};

// A device that is chosen, but not yet opened.
struct DeviceSpec final : DeviceSizes {
  DeviceSpec() = default;
  DeviceSpec(DeviceKind device_kind, DType type) : kind(device_kind), activation_type(type) {}

  int RowBucket(int rows) const override;
  size_t WeightBytes(DType stored) const override;
  size_t MatrixBytes(int outputs, int inputs, DType stored) const override;
  size_t AttentionWorkspaceBytes(const AttentionShape& shape,
                                 const PassLimits& limits) const override;
  size_t SamplerBytes(int logit_rows, int vocabulary) const;
  // What the device's own libraries take, on each of `ranks`.
  size_t ReserveBytes(int ranks) const;

  // Throws Error.
  std::unique_ptr<Device> Open(const DeviceOptions& options) const;

  DeviceKind kind = DeviceKind::kCpu;
  DType activation_type = DType::kFloat32;
};

}  // namespace outrider
