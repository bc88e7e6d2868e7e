#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/loader/plugin_registry.h"
#include "outrider/config.pb.h"
#include "runtime/library/model_library.h"

namespace outrider {

// The GPUs or the CPU that a server is to run on.
struct Hardware {
  DeviceSpec spec;
  int ranks = 1;
  // Of each rank. Called only if there is a head to weigh.
  std::function<MemoryInfo()> memory;
};

// Gives a server's config proposers, if it names none and they can neither change an answer nor be
// slower. Returns a sentence that says what it chose and why, or nothing if they were named. Throws
// Error for a config that is wrong. It leaves its own plans in `models`.
std::string ChooseDefaultProposers(Config& config, const PluginRegistry& plugins,
                                   ModelLibrary& models, const Hardware& hardware);

}  // namespace outrider
