// Starts this process's part in a job of several ranks. All of it throws Error.
#pragma once

#include <filesystem>

#include "core/loader/plugin_registry.h"
#include "outrider/config.pb.h"
#include "runtime/parallel/child_ranks.h"
#include "runtime/parallel/placement.h"

namespace outrider {

// Refuses, with the sizes that would work, a rank count that does not divide the target or for
// which this process lacks GPUs. Call it before any other rank is started or awaited.
void CheckRankCount(const Config& config, const PluginRegistry& plugins,
                    const Placement& placement);

// Runs `program`, which is outrider, with what a rank other than 0 needs of the config.
ChildCommand ChildCommandFor(const Config& config, const std::filesystem::path& program);

// For a rank other than 0: joins the job, and follows rank 0 until that ends the process.
[[noreturn]] void RunOtherRank(const Config& config, const PluginRegistry& plugins,
                               const Placement& placement, const ChildCommand& children);

}  // namespace outrider
