#pragma once

#include <string>

#include "core/loader/plugin_registry.h"
#include "server/setup/flags/settings.h"

namespace outrider::plan {

// What `outrider plan` prints. Needs no GPU, and fetches no weights. Throws Error if serve would
// refuse the settings for any reason but memory.
std::string Report(const Settings& settings, const PluginRegistry& plugins);

}  // namespace outrider::plan
