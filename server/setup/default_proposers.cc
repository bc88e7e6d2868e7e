#include "server/setup/default_proposers.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include "server/setup/assembly/description.h"
#include "server/setup/assembly/engine_settings.h"
#include "server/setup/flags/plugin_options.h"
#include "server/setup/flags/speculation_flags.h"

namespace outrider {
namespace {

// Of the KV pool. A busy server would miss more.
constexpr double kMostForAHead = 0.1;

bool IsDefault(const google::protobuf::Any& options, const char* type) {
  return options.type_url().empty() || HasType(options, type);
}

// Adds the checkpoint's own head if it costs little, and says what came of that.
std::string WeighOwnHead(Config& config, const PluginRegistry& plugins, ModelLibrary& models,
                         const Hardware& hardware) {
  Config with_head = config;
  google::protobuf::Any& head = *with_head.add_proposers() =
      ConvertOptions(config.proposers(0), kMtp);
  // A cheaper copy of the output matrix would come out of the pool too.
  SetOption(head, "keep_precision", "true");
  std::optional<Description> headed;
  try {
    headed.emplace(with_head, ChosenPlugins(with_head, plugins), models, hardware.spec,
                   hardware.ranks);
  } catch (const Error& error) {
    spdlog::debug("No head of its own: {}", error.what());
    return "The checkpoint has no multi-token head to use";
  }
  const std::vector memory(hardware.ranks, hardware.memory());
  MemoryPlan with;
  try {
    with = headed->Plan(memory);
  } catch (const DoesNotFit&) {
    return "The checkpoint's own head does not fit";
  }
  const MemoryPlan without =
      Description(config, {config, plugins}, models, hardware.spec, hardware.ranks).Plan(memory);
  // Recurrent states come out of the same memory, and may run short first.
  const double cost = 1 - std::min({static_cast<double>(with.page_count) / without.page_count,
                                    static_cast<double>(with.requests) / without.requests, 1.0});
  if (cost > kMostForAHead) {
    return fmt::format(
        "The checkpoint's own head would take {:.0f}% of the KV pool, so it needs --spec-method "
        "mtp",
        100 * cost);
  }
  config = std::move(with_head);
  const std::string shorter =
      with.context < without.context
          ? fmt::format(" and {} tokens of the context", without.context - with.context)
          : "";
  return fmt::format("The checkpoint's own head drafts too, for {:.0f}% of the KV pool{}",
                     100 * cost, shorter);
}

}  // namespace

std::string ChooseDefaultProposers(Config& config, const PluginRegistry& plugins,
                                   ModelLibrary& models, const Hardware& hardware) {
  if (!config.proposers().empty()) return "";
  if (config.disable_speculation()) return "Speculation is off";
  if (!IsDefault(config.scheduler(), kDefaultScheduler))
    return "No proposer is chosen, since only the adaptive scheduler keeps one from being slower";
  if (!IsDefault(config.verifier(), kDefaultVerifier))
    return "No proposer is chosen, since this verifier's drafts may change answers";

  // Drafts make do with the rows that are there anyway, and so take nothing from the KV pool.
  const Limits plain =
      ChooseLimits(config, hardware.spec.kind, models.Open(config.model()).Shape());
  config.mutable_engine()->set_max_logit_rows(plain.pass.logit_rows);
  *config.add_proposers() =
      config.has_default_proposer() ? config.default_proposer() : MakeOptions(kSuffix);
  return fmt::format(
      "No proposer is named, so suffix drafts, which takes none of the KV pool. {}. "
      "--no-speculation turns this off",
      WeighOwnHead(config, plugins, models, hardware));
}

}  // namespace outrider
