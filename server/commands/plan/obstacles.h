#pragma once

#include "core/loader/plugin_registry.h"
#include "server/commands/plan/findings.h"
#include "server/setup/flags/settings.h"

namespace outrider::plan {

// Adds what would stop a server whose model could be planned: its memory, its own settings, and
// files that are missing or wrong. It fetches no weights, and reads no tensor.
void FindObstacles(const Settings& settings, const PluginRegistry& plugins,
                   const Findings& findings, Refusals& obstacles);

}  // namespace outrider::plan
