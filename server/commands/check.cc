#include <iostream>

#include "outrider/error.h"
#include "server/commands/check/conformance.h"
#include "server/commands/commands.h"
#include "server/setup/loaded_model.h"

namespace outrider {

bool Check(Config config, PluginRegistry& plugins, Job* job) {
  if (config.proposers().empty()) {
    throw Error(
        "there is no proposer to check: give --speculative-model, --speculative-config or "
        "--config");
  }
  check::Script script;
  check::UseScript(script, config, plugins);
  check::Conduct conduct;
  check::WatchProposers(conduct, plugins);
  LoadedModel model(config, plugins, job);
  return check::RunConformance(model.assembly, model.text, script, conduct, std::cout);
}

}  // namespace outrider
