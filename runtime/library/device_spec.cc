#include "runtime/library/device_spec.h"

#include <algorithm>

#include "outrider/matrix.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/machine.h"
#include "runtime/cuda/attention_plan.h"
#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/cuda_sizes.h"

namespace outrider {

int DeviceSpec::RowBucket(int rows) const {
  return kind == DeviceKind::kCuda ? CudaRowBucket(rows) : rows;
}

size_t DeviceSpec::WeightBytes(DType stored) const {
  return SizeOf(kind == DeviceKind::kCuda ? activation_type : stored);
}

size_t DeviceSpec::MatrixBytes(int outputs, int inputs, DType stored) const {
  return kind == DeviceKind::kCuda ? DeviceMatrix::Bytes(activation_type, outputs, inputs)
                                   : CpuMatrixBytes(outputs, inputs, stored);
}

size_t DeviceSpec::AttentionWorkspaceBytes(const AttentionShape& shape,
                                           const PassLimits& limits) const {
  return kind == DeviceKind::kCuda ? AttentionCapacity(shape, limits).Bytes()
                                   : CpuAttentionWorkspaceBytes(shape, limits);
}

size_t DeviceSpec::SamplerBytes(int logit_rows, int vocabulary) const {
  return kind == DeviceKind::kCuda ? CudaSamplerWorkspaceBytes(logit_rows, vocabulary) : 0;
}

size_t DeviceSpec::ReserveBytes(int ranks) const {
  if (kind == DeviceKind::kCpu) return 0;
  return kCudaReserveBytes + (ranks > 1 ? kNcclReserveBytes : 0);
}

std::unique_ptr<Device> DeviceSpec::Open(const DeviceOptions& options) const {
  if (kind == DeviceKind::kCpu) {
    return MakeCpuDevice(options.cpu_threads > 0
                             ? options.cpu_threads
                             : std::max(cpu::UsableCores() / options.local_ranks, 1));
  }
  // A launcher may show each process only its own GPUs.
  return MakeCudaDevice({.activation_type = activation_type,
                         .use_graphs = options.use_graphs,
                         .ordinal = options.local_rank % std::max(CudaDeviceCount(), 1)});
}

}  // namespace outrider
