#pragma once

#include <cstdint>

#include "outrider/config.pb.h"
#include "outrider/context.h"
#include "outrider/device.h"
#include "outrider/memory_needs.h"

namespace outrider {

inline double GiB(int64_t bytes) { return static_cast<double>(bytes) / (1 << 30); }

struct MemoryPlan {
  // Pages in the pool, kNullPage included. They hold at least one request of the full context.
  int page_count = 0;
  int context = 0;
  // What all of it may take.
  int64_t budget_bytes = 0;
};

// Gives the KV pool what `needs` leaves of the device's memory. A context that the config does not
// state shrinks to fit. Throws Error, with the figures and what would help, if something does not
// fit.
MemoryPlan PlanMemory(const EngineConfig& config, DeviceKind device, const MemoryInfo& memory,
                      const PassLimits& limits, const MemoryNeeds& needs);

}  // namespace outrider
