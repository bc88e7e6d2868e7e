#pragma once

#include <functional>

#include "server/setup/flags/command_line.h"
#include "server/setup/flags/secrets.h"
#include "server/setup/flags/settings.h"

namespace outrider {

class PluginRegistry;

// Reads the --config file, if any, applies the other flags over it, and takes an API key from the
// environment if that leaves none. `plugins` must hold the shipped plugins, and gains those that
// the file names. `settle_model` may change the target and the proposers, before the flags for
// speculation adjust those. Throws Error, naming every flag or field that it refuses; for plan,
// they are left in PlanOptions::refusals instead.
Settings ResolveSettings(const CommandLine& command_line, PluginRegistry& plugins,
                         const std::function<void(Settings&)>& settle_model = {});

// For bench and chat, which read no file and apply every use of a flag. Throws Error likewise.
Settings ResolveClientSettings(const CommandLine& command_line);

}  // namespace outrider
