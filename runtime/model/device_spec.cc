#include "runtime/model/device_spec.h"

#include "runtime/cpu/cpu_device.h"
#include "runtime/cuda/attention_plan.h"
#include "runtime/cuda/cuda_sizes.h"

namespace outrider {

int DeviceSpec::RowBucket(int rows) const {
  return kind == DeviceKind::kCuda ? CudaRowBucket(rows) : rows;
}

size_t DeviceSpec::WeightBytes(DType stored) const {
  return SizeOf(kind == DeviceKind::kCuda ? activation_type : stored);
}

size_t DeviceSpec::AttentionWorkspaceBytes(const AttentionShape& shape,
                                           const PassLimits& limits) const {
  return kind == DeviceKind::kCuda ? AttentionCapacity(shape, limits).Bytes()
                                   : CpuAttentionWorkspaceBytes(shape, limits);
}

size_t DeviceSpec::OverheadBytes(int logit_rows, int vocabulary) const {
  if (kind == DeviceKind::kCpu) return 0;
  return kCudaReserveBytes + CudaSamplerWorkspaceBytes(logit_rows, vocabulary);
}

}  // namespace outrider
