#pragma once

#include "outrider/config.pb.h"

namespace outrider {

// If the config's model is a head in the speculators layout, makes that a proposer for the target
// that it names, with the draft length that it asks for. Requests still call the model by the name
// that was given. The shipped plugins must be loaded. Fetches no weights. Throws Error.
void ServeTargetOfHead(Config& config);

}  // namespace outrider
