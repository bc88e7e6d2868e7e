#pragma once

#include <ostream>

#include "server/commands/check/script.h"
#include "server/commands/check/watch.h"
#include "server/setup/assembly/assembly.h"
#include "server/text/text_model.h"

namespace outrider::check {

// Tests the proposers of an idle engine that follows `script` and records in `conduct`, writes a
// line for each test to `out`, and returns whether all passed. Throws Error if the engine is too
// small for it, or fails.
bool RunConformance(Assembly& assembly, const TextModel& text, Script& script, Conduct& conduct,
                    std::ostream& out);

}  // namespace outrider::check
