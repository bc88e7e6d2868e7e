// Fills in an EngineConfig's defaults and checks its values. Errors name the config field.
#pragma once

#include <vector>

#include "core/engine/request_table.h"
#include "outrider/config.pb.h"
#include "outrider/context.h"
#include "outrider/device.h"
#include "runtime/library/device_spec.h"
#include "runtime/parallel/placement.h"

namespace outrider {

// Needs no GPU. Throws Error for a dtype that it cannot use.
DeviceSpec GpuSpec(const EngineConfig& config, const ModelShape& target);
// Throws Error if the device that the config insists on is not there or cannot use its dtype.
DeviceSpec ChooseDevice(const EngineConfig& config, const ModelShape& target);
// Logs why it came to the CPU, and what has no effect there.
void ExplainUseOfCpu(const EngineConfig& config);
DeviceOptions ChooseDeviceOptions(const EngineConfig& config, const Placement& placement);

// The context is the most that was asked for; the memory plan may still lower it.
Limits ChooseLimits(const Config& config, DeviceKind device, const ModelShape& target);
// With no proposer: one for each request, or room for a few large trees or a scored prompt's chunk.
int PlainLogitRows(const PassLimits& pass);
std::vector<LoadLimit> ChooseLoadLimits(const EngineConfig& config);

}  // namespace outrider
