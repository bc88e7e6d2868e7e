#pragma once

#include <string>
#include <vector>

#include "server/commands/plan/findings.h"

namespace outrider::plan {

// What `outrider plan` prints. The server would start if there are no `obstacles`.
std::string TextReport(const std::vector<std::string>& obstacles, const Findings& findings);

}  // namespace outrider::plan
