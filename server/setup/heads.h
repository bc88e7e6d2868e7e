// What starting up does for draft heads, which read the target's hidden states.
#pragma once

#include "server/setup/assembly/assembly.h"
#include "server/text/text_model.h"

namespace outrider {

// Gives each draft model to the proposer that recognizes its checkpoint, if one does. Fetches their
// weights. Throws Error.
Config RecognizeHeads(Config config, const PluginRegistry& plugins);

// A head for another model, or with the wrong taps, only lowers acceptance. So this has the idle
// engine give one short answer, logs how each head did, and warns of one that accepts little.
void TestHeads(Assembly& assembly, const TextModel& text);

}  // namespace outrider
