#include <iostream>

#include "outrider/error.h"
#include "server/commands/commands.h"
#include "server/commands/plan/json_report.h"
#include "server/commands/plan/obstacles.h"
#include "server/commands/plan/report.h"

namespace outrider {

void Plan(const Settings& settings, const PluginRegistry& plugins) {
  Refusals refusals = settings.plan.refusals;
  std::optional<plan::Findings> findings;
  if (!settings.config.model().path().empty())
    refusals.Try([&] { findings = plan::Examine(settings, plugins); });
  // Figures that leave out a refused flag would mislead.
  if (!refusals.IsEmpty()) findings.reset();

  Refusals obstacles = refusals;
  if (findings) plan::FindObstacles(settings, plugins, *findings, obstacles);
  if (settings.plan.json) {
    std::cout << plan::JsonReport(obstacles.Reasons(), findings);
  } else if (findings) {
    std::cout << plan::TextReport(obstacles.Reasons(), *findings);
  }
  if (!std::cout.flush()) throw Error("cannot write to standard output");
  refusals.ThrowIfAny();
}

}  // namespace outrider
