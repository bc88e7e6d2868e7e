#pragma once

#include <string>
#include <vector>

#include "server/setup/assembly/engine_facts.h"
#include "server/setup/assembly/memory_plan.h"

namespace outrider {

// The plan as the lines of a table, with the KV tokens that each proposer costs.
std::vector<std::string> DescribeMemory(const EngineFacts& facts, const MemoryPlan& plan);

}  // namespace outrider
