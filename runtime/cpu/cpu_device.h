#pragma once

#include <cstddef>
#include <memory>

#include "outrider/device.h"
#include "outrider/model_shape.h"
#include "outrider/rows.h"

namespace outrider {

// Computes in float32 on `threads` threads; 0 means one for each core that the process may use.
// Uses the best instruction set that the processor has and OUTRIDER_CPU_ISA allows.
std::unique_ptr<Device> MakeCpuDevice(int threads);

// What an attention object allocates besides its KV.
size_t CpuAttentionWorkspaceBytes(const AttentionShape& shape, const PassLimits& limits);
// What its LoadMatrix allocates.
size_t CpuMatrixBytes(int outputs, int inputs, DType stored);

}  // namespace outrider
