#include "server/commands/commands.h"
#include "server/commands/plan/json_report.h"
#include "server/commands/plan/obstacles.h"
#include "server/commands/plan/report.h"
#include "server/commands/standard_output.h"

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
    WriteOutput(plan::JsonReport(obstacles.Reasons(), findings));
  } else if (findings) {
    WriteOutput(plan::TextReport(obstacles.Reasons(), *findings));
  }
  refusals.ThrowIfAny();
}

}  // namespace outrider
