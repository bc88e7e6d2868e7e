#include "server/commands/plan/obstacles.h"

#include "runtime/checkpoint/weights.h"
#include "server/api/server_settings.h"
#include "server/commands/plan/variants.h"
#include "server/setup/assembly/engine_settings.h"
#include "server/setup/loaded_model.h"

namespace outrider::plan {
namespace {

// Those of a model on the hub are yet to be fetched.
void RequireWeights(const ModelConfig& model) {
  std::error_code ignored;
  if (model.load_format() != ModelConfig::DUMMY &&
      std::filesystem::is_directory(model.path(), ignored)) {
    OpenWeights(model.path());
  }
}

}  // namespace

void FindObstacles(const Settings& settings, const PluginRegistry& plugins,
                   const Findings& findings, Refusals& obstacles) {
  const Config& config = settings.config;
  const Capacity& given = findings.AsGiven().capacity;
  if (!given.refusal.empty()) obstacles.Add(given.refusal);
  obstacles.Try([&] { ReadServerSettings(config); });
  obstacles.Try([&] { ChooseLoadLimits(config.engine()); });
  obstacles.Try([&] { RequireWeights(config.model()); });
  for (const google::protobuf::Any& proposer : config.proposers()) {
    if (const std::optional<ModelConfig> model = ModelOf(proposer))
      obstacles.Try([&] { RequireWeights(*model); });
  }
  obstacles.Try([&] {
    ModelLibrary models = LibraryFor(config, plugins);
    ModelSource& target = models.Open(config.model());
    LoadTextOf(config, target.Folder(), target.Shape().vocabulary, given.facts.limits.pass.context);
  });
}

}  // namespace outrider::plan
