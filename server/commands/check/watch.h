#pragma once

#include <string>

#include "core/loader/plugin_registry.h"

namespace outrider::check {

// What the proposers have done with the device.
struct Conduct {
  // While it is set, a download's target holds garbage until it is filled.
  bool spoils_downloads = false;
  bool downloads = false;
  // The first breach of each kind, or nothing.
  std::string waited;
  std::string overdrew;
};

// Has all proposers made so that they record in `conduct`, which must outlive them,
// and are named if they crash.
void WatchProposers(Conduct& conduct, PluginRegistry& plugins);

}  // namespace outrider::check
