#include "server/commands/plan/capacity.h"

#include <algorithm>

#include "server/setup/assembly/description.h"
#include "server/setup/assembly/engine_settings.h"
#include "server/setup/assembly/memory_table.h"

namespace outrider::plan {
namespace {

std::vector<Footprint> Footprints(const EngineFacts& facts, int ranks) {
  std::vector<Footprint> parts;
  for (size_t i = 0; i < facts.memory.size(); ++i) {
    const MemoryUse& first = facts.memory[i];
    const size_t other = ranks > 1 ? facts.memory_of_other_ranks[i].weight_bytes : 0;
    parts.push_back({first.owner, static_cast<double>(first.weight_bytes + other * (ranks - 1)),
                     static_cast<double>(std::max(first.weight_bytes, other)),
                     static_cast<double>(first.bytes_per_token), other > 0,
                     static_cast<double>(first.state_bytes) / std::max(facts.states, 1)});
  }
  parts.erase(parts.begin() + 1);  // The engine's.
  return parts;
}

}  // namespace

double Capacity::Weights() const {
  double bytes = 0;
  for (const Footprint& part : parts) bytes += part.weights;
  return bytes;
}

int Capacity::Requests(int tokens) const {
  return tokens > facts.limits.pass.context ? 0 : facts.pages / facts.windows.PagesToServe(tokens);
}

Capacity PlanCapacity(const Config& config, const PluginRegistry& plugins, ModelLibrary& models,
                      const Card& card, int ranks) {
  const DeviceSpec spec = GpuSpec(config.engine(), models.Open(config.model()).Shape());
  Description description(config, {config, plugins}, models, spec, ranks);
  Capacity capacity = {.facts = description.Facts({.page_count = 1})};
  capacity.parts = Footprints(capacity.facts, ranks);
  try {
    const MemoryPlan plan = description.Plan(std::vector(ranks, card.Memory()));
    capacity.facts = description.Facts(plan);
    capacity.memory_table = DescribeMemory(capacity.facts, plan);
  } catch (const DoesNotFit& error) {
    capacity.refusal = error.what();
  }
  return capacity;
}

}  // namespace outrider::plan
