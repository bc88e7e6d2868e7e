#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/engine/window_layout.h"
#include "outrider/config.pb.h"
#include "outrider/context.h"
#include "outrider/device.h"
#include "outrider/error.h"
#include "outrider/memory_needs.h"

namespace outrider {

inline double GiB(int64_t bytes) { return static_cast<double>(bytes) / (1 << 30); }

// The settings make sense, but the memory is too small for them.
class DoesNotFit : public Error {
 public:
  using Error::Error;
};

struct MemoryPlan {
  // Pages in the pool, kNullPage included, as WindowLayout counts them. They hold at least one
  // request of the full context.
  int page_count = 0;
  int context = 0;
  // What each rank may take.
  std::vector<int64_t> budget_bytes;
  // As PassLimits::requests, and the target's ModelOptions::spare_states.
  int requests = 0;
  int spare_states = 0;
};

struct RankMemory {
  MemoryInfo memory;
  MemoryNeeds needs;
  // One of a recurrent target's states, which `needs` has for each slot. Else 0.
  size_t state_bytes = 0;
};

// Room for every request's chain is of little use where few requests fit. So unless the config
// states them, rows for drafts get only a small share of what is left for requests. `first_rank`
// has the needs for `limits`.
int FitLogitRows(const EngineConfig& config, DeviceKind device, const PassLimits& limits,
                 const RankMemory& first_rank, int vocabulary);

// Gives the KV pool what the needs leave of the device's memory, on the rank where that is the
// fewest pages. A context that the config does not state shrinks to fit, and so does the number of
// requests, if they have recurrent states. A request may borrow `loan_share` as many pages again.
// Throws DoesNotFit, with the figures and what would help, if something does not fit.
MemoryPlan PlanMemory(const EngineConfig& config, DeviceKind device, const PassLimits& limits,
                      std::span<const RankMemory> ranks, double loan_share = 0,
                      const WindowLayout& windows = {});

}  // namespace outrider
