#include "server/commands/plan/report.h"

#include <fmt/format.h>

#include <algorithm>

#include "outrider/error.h"
#include "runtime/parallel/shard.h"
#include "server/commands/plan/capacity.h"
#include "server/commands/plan/proposer_advice.h"
#include "server/commands/plan/variants.h"
#include "server/commands/text_table.h"
#include "server/setup/assembly/assembly.h"
#include "server/setup/assembly/engine_settings.h"
#include "server/setup/default_proposers.h"

namespace outrider::plan {
namespace {

constexpr int kUsualRequestTokens = 4096;
// Of a GPU's memory, for weights.
constexpr double kMostForTarget = 0.7;
constexpr double kMostForDraft = 0.15;

// Sets the tensor-parallel size, and returns how many replicas there are.
int ShareGpus(const PlanOptions& options, ModelConfig& model) {
  const int gpus = options.gpu_count.value_or(std::max(model.tensor_parallel_size(), 1));
  if (!model.has_tensor_parallel_size()) model.set_tensor_parallel_size(gpus);
  const int ranks = model.tensor_parallel_size();
  if (ranks < 1 || gpus % ranks != 0) {
    throw Error(fmt::format("--gpu-count {} is not a multiple of the tensor-parallel size, {}",
                            gpus, ranks));
  }
  return gpus / ranks;
}

std::string Heading(const Config& config, const Card& card, int replicas) {
  const int ranks = config.model().tensor_parallel_size();
  return fmt::format(
      "{} on {} × {} of {:.1f} GiB{}", config.model().path(), ranks * replicas,
      card.name.empty() ? "a GPU" : card.name, card.gibibytes,
      replicas > 1 ? fmt::format(", as {} replicas. Figures are for each", replicas) : "");
}

std::vector<std::string> Row(const Variant& variant, const Capacity& capacity, int request_tokens) {
  const bool fits = capacity.refusal.empty();
  return {variant.precision,
          variant.config.proposers().empty() ? "without" : "with",
          fmt::format("{:.1f} GB", capacity.Weights() / 1e9),
          fits ? fmt::to_string(capacity.KvTokens()) : "does not fit",
          fits ? fmt::to_string(capacity.facts.limits.pass.context) : "-",
          fits ? fmt::to_string(capacity.Requests(request_tokens)) : "-",
          variant.is_as_given ? "<- as given" : ""};
}

std::vector<std::string> Warnings(const Capacity& given, const Card& card, int request_tokens) {
  std::vector<std::string> warnings;
  if (!given.refusal.empty()) {
    warnings.push_back(fmt::format("As given, the server would not start: {}.", given.refusal));
  } else if (given.Requests(request_tokens) == 0) {
    warnings.push_back(fmt::format(
        "As given, it does not fit usefully: it serves no request of {} tokens.", request_tokens));
  }
  const auto memory = static_cast<double>(card.Memory().total_bytes);
  if (const double share = given.parts.front().weights_on_one_gpu / memory;
      share > kMostForTarget) {
    warnings.push_back(
        fmt::format("The target alone takes {:.0f}% of a GPU's memory. Over {:.0f}% leaves little "
                    "for KV and a draft: quantize it, or add GPUs.",
                    100 * share, 100 * kMostForTarget));
  }
  double drafts = 0;
  for (const Footprint& part : std::span(given.parts).subspan(1)) drafts += part.weights_on_one_gpu;
  if (const double share = drafts / memory; share > kMostForDraft) {
    warnings.push_back(
        fmt::format("The draft takes {:.0f}% of a GPU's memory. Over {:.0f}% costs many requests: "
                    "quantize it, spread it, or take a smaller one.",
                    100 * share, 100 * kMostForDraft));
  }
  return warnings;
}

}  // namespace

std::string Report(const Settings& settings, const PluginRegistry& plugins) {
  const Card card = FindCard(settings.plan.gpu);
  Config config = settings.config;
  const int replicas = ShareGpus(settings.plan, *config.mutable_model());
  const int ranks = config.model().tensor_parallel_size();
  ModelLibrary models = LibraryFor(config, plugins);
  config = WithWeightsAtHand(config, plugins, models);
  const ModelShape& shape = models.Open(config.model()).Shape();
  RequireDivides(ranks, shape, config.model().path());
  ModelLibrary for_choosing = LibraryFor(config, plugins);
  const std::string choice = ChooseDefaultProposers(
      config, plugins, for_choosing,
      {GpuSpec(config.engine(), shape), ranks, [&] { return card.Memory(); }});
  const PassLimits limits = ChooseLimits(config, DeviceKind::kCuda, shape).pass;
  const int request_tokens =
      settings.plan.request_tokens.value_or(std::min(kUsualRequestTokens, limits.context));

  Table table = {Heading(config, card, replicas),
                 {"Target", "Draft", ">Weights", ">KV tokens", ">Context",
                  fmt::format(">Requests of {}", request_tokens), ""}};
  Capacity given;
  // With the proposers: as given if that fits, and else the first that does.
  std::pair<std::string, Capacity> advised;
  for (const Variant& variant : ListVariants(config, models)) {
    Capacity capacity = PlanCapacity(variant.config, plugins, models, card, ranks);
    table.rows.push_back(Row(variant, capacity, request_tokens));
    const bool fits = capacity.refusal.empty();
    if (!variant.config.proposers().empty() &&
        (advised.second.KvTokens() == 0 || (fits && variant.is_as_given))) {
      advised = {variant.precision, capacity};
    }
    if (variant.is_as_given) given = std::move(capacity);
  }
  table.warnings = Warnings(given, card, request_tokens);
  table.notes = {fmt::format("At most {} requests run at once, by --max-num-seqs.",
                             given.facts.limits.pass.requests)};
  if (!choice.empty()) table.notes.push_back(choice + '.');
  if (shape.experts.count > 0) table.notes.push_back(DescribeExperts(shape, given.parts.front()));
  if (card.name.empty()) {
    table.notes.emplace_back(
        "The size is taken as what CUDA reports, which may be up to 8% under a card's label.");
  }
  if (config.engine().device() == EngineConfig::CPU)
    table.notes.emplace_back("This is for the GPU, whatever --device says.");

  std::string text = ToText(table);
  if (!given.memory_table.empty())
    text += fmt::format("\nAs given:\n{}\n", fmt::join(given.memory_table, "\n"));
  for (int i = 0; i < config.proposers_size(); ++i) {
    text += '\n' + AdviseOnProposer(
                       {config, models, advised.first, advised.second, card, request_tokens}, i);
  }
  return text;
}

}  // namespace outrider::plan
