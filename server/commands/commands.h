#pragma once

#include "core/loader/plugin_registry.h"
#include "server/setup/flags/settings.h"

namespace outrider {

class Job;

// Each throws Error if it cannot start. An engine runs on the calling thread, and `job` is null for
// one rank.

// Serves HTTP until SIGINT or SIGTERM. Returns false if the engine failed on the way.
bool Serve(Config config, const PluginRegistry& plugins, Job* job);

// Streams one answer to standard output, and its speed to standard error.
void Generate(const Settings& settings, const PluginRegistry& plugins, Job* job);

// Runs the conformance suite on the config's proposers, and prints the results. Returns whether
// they passed.
bool Check(Config config, PluginRegistry& plugins, Job* job);

// Prints whether serve would start on the settings' GPU, and what would fit. Throws Error if a flag
// is refused or the model cannot be planned; with --json, only after it has printed that.
void Plan(const Settings& settings, const PluginRegistry& plugins);

// Talks to a running server. A failed request throws Error, unless the input is a terminal.
void Chat(const ChatOptions& options);

// What `outrider plugins` prints.
std::string ListPlugins(const PluginRegistry& plugins);

// Measures a running server. Returns false if it was interrupted, or a cell has no verdict.
bool Bench(const bench::Options& options);

}  // namespace outrider
