// vLLM's two ways to shorten drafts under load. Both functions throw Error, naming the value.
#pragma once

#include "outrider/config.pb.h"
#include "server/setup/flags/flag_value.h"

namespace outrider {

// Replaces the draft limits with those of a JSON list of [low, high, tokens]. As in vLLM, a range's
// length holds until the next range starts.
void SetDraftLimits(const FlagValue& ranges, EngineConfig& engine);

// Stops drafting from this many running requests on, and keeps the limits for fewer.
void StopDraftingFrom(const FlagValue& requests, EngineConfig& engine);

}  // namespace outrider
