#pragma once

#include <cstddef>

#include "outrider/device.h"
#include "outrider/model.h"
#include "runtime/exchange.h"

namespace outrider::nn {

// What a network runs with. All of it must outlive the network.
struct Surroundings {
  Device& device;
  PassLimits limits;
  // Pages in the pool, kNullPage included.
  int page_count = 0;
  // Null for one rank.
  Exchange* exchange = nullptr;
  // Null unless the network borrows a table.
  Model* target = nullptr;
  // As in ModelOptions.
  int spare_states = 0;
  // Null unless its one pool of KV lies over another's.
  std::byte* kv_memory = nullptr;
};

}  // namespace outrider::nn
