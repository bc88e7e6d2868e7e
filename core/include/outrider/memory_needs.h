#pragma once

#include <cstddef>

namespace outrider {

// The device memory that one part will allocate. The memory plan is the sum of these.
struct MemoryNeeds {
  size_t weight_bytes = 0;
  size_t workspace_bytes = 0;
  // State for each request that can run at once.
  size_t bytes_per_slot = 0;
  // State for each token of the KV pool.
  size_t bytes_per_token = 0;
  // If all of that is one PagedAttention's, its layers; else 0.
  int kv_layers = 0;

  MemoryNeeds& operator+=(const MemoryNeeds& other) {
    if (other.bytes_per_token > 0) kv_layers = bytes_per_token == 0 ? other.kv_layers : 0;
    weight_bytes += other.weight_bytes;
    workspace_bytes += other.workspace_bytes;
    bytes_per_slot += other.bytes_per_slot;
    bytes_per_token += other.bytes_per_token;
    return *this;
  }
};

}  // namespace outrider
