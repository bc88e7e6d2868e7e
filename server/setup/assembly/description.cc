#include "server/setup/assembly/description.h"

#include <algorithm>

#include "core/engine/engine.h"
#include "server/setup/assembly/engine_settings.h"

namespace outrider {
namespace {

using google::protobuf::Any;

Any OrDefault(const Any& options, const std::string& type) {
  if (!options.type_url().empty()) return options;
  Any empty;
  empty.set_type_url("type.googleapis.com/" + type);
  return empty;
}

// "outrider.ngram.NgramConfig" becomes "ngram".
std::string ShortName(const std::string& type) {
  constexpr std::string_view kShipped = "outrider.";
  const size_t end = type.rfind('.');
  if (!type.starts_with(kShipped) || end < kShipped.size()) return type;
  return type.substr(kShipped.size(), end - kShipped.size());
}

}  // namespace

ChosenPlugins::ChosenPlugins(const Config& config, const PluginRegistry& plugins)
    : verifier(plugins, OrDefault(config.verifier(), kDefaultVerifier), "verifier"),
      scheduler(plugins, OrDefault(config.scheduler(), kDefaultScheduler), "scheduler") {
  for (const Any& options : config.proposers())
    proposers.emplace_back(plugins, options, "proposers");
  if (config.has_kv_allocator()) allocator.emplace(plugins, config.kv_allocator(), "kv_allocator");
}

Description::Description(const Config& config, const ChosenPlugins& chosen, ModelLibrary& models,
                         const DeviceSpec& spec, int ranks)
    : context{ChooseLimits(config, spec.kind, models.Open(config.model()).Shape()),
              spec.kind,
              spec.activation_type,
              models.Open(config.model()),
              models,
              spec},
      ranks_(ranks),
      fp8_kv_(models.KeepKvAs(config.model(), config.engine().kv_cache_dtype())),
      parts_(2) {
  models.PlanFor(spec, ranks);
  for (const auto& proposer : chosen.proposers) {
    const ProposerNeeds& needs = proposers.emplace_back(proposer.Describe(context));
    parts_.push_back({ShortName(proposer.Name()), needs.memory, models.TakeNeedsOfOtherRanks()});
    taps.insert(taps.end(), needs.taps.begin(), needs.taps.end());
    lookahead_tokens = std::max(lookahead_tokens, needs.lookahead_tokens);
  }
  const PassLimits& pass = context.limits.pass;
  PlanTarget(chosen, models);
  PlanProposersPages(config, chosen);

  const int vocabulary = context.target_source.Shape().vocabulary;
  const MemoryNeeds reserve = {.workspace_bytes = spec.ReserveBytes(ranks)};
  MemoryNeeds engine = Engine::Needs(context.limits, vocabulary);
  engine += chosen.verifier.Describe(context);
  engine += chosen.scheduler.Describe(context);
  if (chosen.allocator) engine += chosen.allocator->Describe(context);
  engine.workspace_bytes += spec.SamplerBytes(pass.logit_rows, vocabulary);
  parts_[1] = {"engine", engine += reserve, models.TakeNeedsOfOtherRanks() += reserve};
}

// A scheduler that does not count on what windows give back could not start a long prompt, in a
// pool that is made for that.
void Description::PlanTarget(const ChosenPlugins& chosen, ModelLibrary& models) {
  const ModelShape& shape = context.target_source.Shape();
  const PassLimits& pass = context.limits.pass;
  const int window = std::ranges::max(shape.attention.windows);
  window_options.gives_back = window > 0 && window <= pass.context / 2 && !chosen.allocator &&
                              chosen.scheduler.factory.counts_returned_pages;
  for (const ProposerNeeds& needs : proposers)
    window_options.other_bytes_per_token += static_cast<int64_t>(needs.memory.bytes_per_token);
  parts_[0] = {
      "target",
      context.target_source.Needs({.limits = pass, .taps = taps, .windows = window_options}),
      models.TakeNeedsOfOtherRanks()};
  windows = {parts_[0].on_first_rank.window_parts, window, pass.rows};
  // A replay needs a recurrent state, or a window, as it was.
  for (ProposerNeeds& needs : proposers)
    needs.observes_on_demand &= shape.recurrent_layers == 0 && windows.parts == 0;
}

// Only the default scheduler leaves requests without state, so under another nothing would be
// saved.
void Description::PlanProposersPages(const Config& config, const ChosenPlugins& chosen) {
  if (proposers.empty()) return;
  const std::string scheduler = chosen.scheduler.Name();
  const MemoryNeeds& target = parts_.front().on_first_rank;
  if (proposers.back().borrows_pages && ProposerList::LastRebuildsState(proposers) && ranks_ == 1 &&
      (scheduler == kDefaultScheduler || scheduler == kCheckScheduler) && !chosen.allocator &&
      !config.engine().has_kv_pages()) {
    loans = LoanLayout::Of(target, proposers.back().memory);
  }
  if (loans) {
    parts_.back().on_first_rank.bytes_per_token = 0;
    pages_for_spares = CeilDiv(proposers.back().spare_pages, loans->Parts());
    parts_.back().on_first_rank.workspace_bytes +=
        target.bytes_per_token * kPageTokens * pages_for_spares;
  }
  const auto proposer_parts = std::span(parts_).last(proposers.size());
  for (size_t i = 0; i < proposers.size(); ++i) {
    for (MemoryNeeds* needs : {&proposer_parts[i].on_first_rank, &proposer_parts[i].on_other_ranks})
      needs->workspace_bytes += needs->bytes_per_token * kPageTokens * proposers[i].spare_pages;
  }
}

size_t Description::StateBytes(const MemoryNeeds& target) const {
  return context.target_source.Shape().recurrent_layers > 0 ? target.bytes_per_slot : 0;
}

MemoryPlan Description::Plan(const EngineConfig& config, std::span<const MemoryInfo> memory) {
  std::vector<RankMemory> ranks;
  for (const MemoryInfo& info : memory) {
    const auto on_rank = ranks.empty() ? &Part::on_first_rank : &Part::on_other_ranks;
    MemoryNeeds needs;
    for (const Part& part : parts_) needs += part.*on_rank;
    needs.bytes_per_token *= windows.parts + 1;
    ranks.push_back({info, needs, StateBytes(parts_.front().*on_rank)});
  }
  MemoryPlan plan = PlanMemory(config, context.device_kind, context.limits.pass, ranks,
                               loans ? 1.0 / loans->Parts() : 0, windows);
  context.limits.pass.context = plan.context;
  context.limits.pass.requests = plan.requests;
  if (loans) loans->pool_pages = plan.page_count + pages_for_spares;
  return plan;
}

EngineFacts Description::Facts(const MemoryPlan& plan) const {
  EngineFacts facts = {context.device_kind, context.limits, plan.page_count - 1};
  facts.windows = windows;
  facts.kv_type = fp8_kv_ ? DType::kFloat8 : context.activation_type;
  const int requests = context.limits.pass.requests;
  if (StateBytes(parts_.front().on_first_rank) > 0) facts.states = requests + plan.spare_states;
  const auto use = [&](const Part& part, const MemoryNeeds& needs) {
    const size_t state = &part == &parts_.front() ? StateBytes(needs) : 0;
    return MemoryUse{part.owner,
                     needs.weight_bytes,
                     needs.bytes_per_token * kPageTokens * windows.PoolPages(plan.page_count),
                     needs.workspace_bytes + (needs.bytes_per_slot - state) * requests,
                     state * facts.states,
                     needs.bytes_per_token * (needs.window_parts + 1)};
  };
  for (const Part& part : parts_) {
    facts.memory.push_back(use(part, part.on_first_rank));
    if (ranks_ > 1) facts.memory_of_other_ranks.push_back(use(part, part.on_other_ranks));
  }
  const auto proposer_parts = std::span(parts_).last(proposers.size());
  for (size_t i = 0; i < proposers.size(); ++i) {
    const ProposerNeeds& needs = proposers[i];
    facts.proposers.push_back(
        {.name = proposer_parts[i].owner,
         .context = needs.context,
         .reads_hidden_states = !needs.taps.empty(),
         .learns_across_requests = needs.learns_across_requests,
         .has_weights = needs.memory.weight_bytes > 0,
         .reads_top_tokens = needs.top_tokens > 0,
         .deep_depth = needs.drafts_deep ? std::min({context.limits.DeepestDraft(), needs.max_depth,
                                                     needs.max_tree_nodes - 1})
                                         : 0,
         .warm_start_seconds = needs.warm_start_seconds});
  }
  if (loans) {
    facts.proposers.back().pages_in_a_loan = loans->Parts();
    facts.memory.back().bytes_per_token = proposers.back().memory.bytes_per_token;
  }
  return facts;
}

}  // namespace outrider
