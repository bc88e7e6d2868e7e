#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/commands/plan/findings.h"

namespace outrider::plan {

// What `outrider plan --json` prints, on one line. There are no `findings` if the command is
// refused.
std::string JsonReport(const std::vector<std::string>& obstacles,
                       const std::optional<Findings>& findings);

}  // namespace outrider::plan
