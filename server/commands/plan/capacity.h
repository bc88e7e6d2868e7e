#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/loader/plugin_registry.h"
#include "outrider/config.pb.h"
#include "runtime/library/model_library.h"
#include "server/commands/plan/cards.h"
#include "server/setup/assembly/engine_facts.h"

namespace outrider::plan {

// What the target or a proposer takes, in bytes.
struct Footprint {
  std::string owner;
  // On all GPUs together, and on the fullest.
  double weights = 0;
  double weights_on_one_gpu = 0;
  double kv_per_token_on_one_gpu = 0;
  // Whether it is on more than one.
  bool is_spread = false;
  // One request's recurrent state, on one GPU.
  double state = 0;
};

// What a server would make of a config.
struct Capacity {
  double Weights() const;
  int64_t KvTokens() const { return int64_t{facts.pages} * kPageTokens; }
  // How many requests of this length the pool holds, whether or not so many may run at once.
  int Requests(int tokens) const;

  // The target's, and then each proposer's.
  std::vector<Footprint> parts;
  // With no pages if it is refused.
  EngineFacts facts;
  // Empty if it would start, and else the server's own words.
  std::string refusal;
  // The server's own table.
  std::vector<std::string> memory_table;
};

// Runs the server's memory plan for `ranks` such cards. Throws Error if the config is wrong for
// any reason but memory.
Capacity PlanCapacity(const Config& config, const PluginRegistry& plugins, ModelLibrary& models,
                      const Card& card, int ranks);

}  // namespace outrider::plan
