#include "server/commands/plan/findings.h"

#include <fmt/format.h>

#include <algorithm>

#include "outrider/error.h"
#include "runtime/parallel/shard.h"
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

std::vector<std::string> Warnings(const Capacity& given, const Card& card, int request_tokens) {
  std::vector<std::string> warnings;
  if (given.refusal.empty() && given.Requests(request_tokens) == 0) {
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

// Null if there are no proposers.
const PlannedVariant* ChooseForAdvice(const std::vector<PlannedVariant>& variants) {
  const PlannedVariant* advised = nullptr;
  for (const PlannedVariant& planned : variants) {
    if (planned.variant.config.proposers().empty()) continue;
    if (advised == nullptr || !advised->capacity.refusal.empty() ||
        (planned.capacity.refusal.empty() && planned.variant.is_as_given)) {
      advised = &planned;
    }
  }
  return advised;
}

}  // namespace

const PlannedVariant& Findings::AsGiven() const {
  return *std::ranges::find_if(variants, [](const auto& one) { return one.variant.is_as_given; });
}

Findings Examine(const Settings& settings, const PluginRegistry& plugins) {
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

  Findings findings = {config.model().path(), card, ranks, replicas, request_tokens};
  for (const Variant& variant : ListVariants(config, models))
    findings.variants.push_back(
        {variant, PlanCapacity(variant.config, plugins, models, card, ranks)});
  const Capacity& given = findings.AsGiven().capacity;
  findings.warnings = Warnings(given, card, request_tokens);
  std::vector<std::string>& notes = findings.notes;
  const int requests = given.facts.limits.pass.requests;
  notes = {
      fmt::format("At most {} requests run at once, by {}.", requests,
                  requests < limits.requests ? "the memory for their states" : "--max-num-seqs")};
  if (!choice.empty()) notes.push_back(choice + '.');
  if (shape.experts.count > 0) notes.push_back(DescribeExperts(shape, given.parts.front()));
  if (card.name.empty()) {
    notes.emplace_back(
        "The size is taken as what CUDA reports, which may be up to 8% under a card's label.");
  }
  if (config.engine().device() == EngineConfig::CPU)
    notes.emplace_back("This is for the GPU, whatever --device says.");

  if (const PlannedVariant* advised = ChooseForAdvice(findings.variants)) {
    findings.advised_precision = advised->variant.precision;
    for (int i = 0; i < config.proposers_size(); ++i) {
      findings.proposers.push_back(AdviseOnProposer(
          {advised->variant.config, plugins, models, advised->capacity, card, request_tokens}, i));
    }
  }
  return findings;
}

}  // namespace outrider::plan
