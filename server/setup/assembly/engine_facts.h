#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "core/engine/window_layout.h"
#include "outrider/context.h"

namespace outrider {

// The device memory that the plan gives to one part.
struct MemoryUse {
  // "target", "engine", or a proposer's name.
  std::string owner;
  size_t weight_bytes = 0;
  size_t kv_bytes = 0;
  size_t buffer_bytes = 0;
  // Recurrent states, spare ones included.
  size_t state_bytes = 0;
  // Of KV in all layers, even if that is borrowed.
  size_t bytes_per_token = 0;
};

struct ProposerFacts {
  // Short for a shipped one, such as "ngram"; else its options' full type name.
  std::string name;
  // It drafts no further than this many tokens. 0 means no limit.
  int context = 0;
  bool reads_hidden_states = false;
  bool learns_across_requests = false;
  // If it borrows the target's pages, how many of its own each one holds; else 0.
  int pages_in_a_loan = 0;
  bool has_weights = false;
  bool reads_top_tokens = false;
  // With ProposerNeeds::drafts_deep, its deepest draft; else 0.
  int deep_depth = 0;
  double warm_start_seconds = 0;
};

// What is settled about an engine once it is assembled.
struct EngineFacts {
  DeviceKind device = DeviceKind::kCpu;
  Limits limits;
  // Those that requests can hold.
  int pages = 0;
  // In the config's order.
  std::vector<ProposerFacts> proposers;
  // On rank 0: the target's, the engine's, and then each proposer's.
  std::vector<MemoryUse> memory;
  // The same on each other rank. Empty if there is none.
  std::vector<MemoryUse> memory_of_other_ranks;
  bool caches_prefixes = false;
  // The target's.
  DType kv_type = DType::kFloat32;
  // How many recurrent states it has, or 0.
  int states = 0;
  WindowLayout windows;
  std::shared_ptr<Counters> counters = std::make_shared<Counters>();
};

}  // namespace outrider
