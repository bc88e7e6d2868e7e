#include "server/setup/assembly/description.h"

#include <algorithm>
#include <utility>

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

Description::Description(const Config& config, ChosenPlugins chosen, ModelLibrary& models,
                         const DeviceSpec& spec, int ranks)
    : context{ChooseLimits(config, spec.kind, models.Open(config.model()).Shape()),
              spec.kind,
              spec.activation_type,
              models.Open(config.model()),
              models,
              spec},
      config_(config.engine()),
      chosen_(std::move(chosen)),
      models_(models),
      spec_(spec),
      ranks_(ranks),
      fp8_kv_(models.KeepKvAs(config.model(), config.engine().kv_cache_dtype())) {
  models.PlanFor(spec, ranks);
  Declare();
}

void Description::Declare() {
  proposers.clear();
  taps.clear();
  parts_.assign(2, {});
  window_options = {};
  for (const auto& proposer : chosen_.proposers) {
    const ProposerNeeds& needs = proposers.emplace_back(proposer.Describe(context));
    parts_.push_back({ShortName(proposer.Name()), needs.memory, models_.TakeNeedsOfOtherRanks()});
    taps.insert(taps.end(), needs.taps.begin(), needs.taps.end());
    lookahead_tokens = std::max(lookahead_tokens, needs.lookahead_tokens);
  }
  const PassLimits& pass = context.limits.pass;
  PlanTarget();
  PlanProposersPages();

  const int vocabulary = context.target_source.Shape().vocabulary;
  const MemoryNeeds reserve = {.workspace_bytes = spec_.ReserveBytes(ranks_)};
  MemoryNeeds engine = Engine::Needs(context.limits, vocabulary);
  engine += chosen_.verifier.Describe(context);
  engine += chosen_.scheduler.Describe(context);
  if (chosen_.allocator) engine += chosen_.allocator->Describe(context);
  engine.workspace_bytes += spec_.SamplerBytes(pass.logit_rows, vocabulary);
  parts_[1] = {"engine", engine += reserve, models_.TakeNeedsOfOtherRanks() += reserve};
}

// A scheduler that does not count on what windows give back could not start a long prompt, in a
// pool that is made for that.
void Description::PlanTarget() {
  const ModelShape& shape = context.target_source.Shape();
  const PassLimits& pass = context.limits.pass;
  const int window = std::ranges::max(shape.attention.windows);
  window_options.gives_back = window > 0 && window <= pass.context / 2 && !chosen_.allocator &&
                              chosen_.scheduler.factory.counts_returned_pages;
  for (const ProposerNeeds& needs : proposers)
    window_options.other_bytes_per_token += static_cast<int64_t>(needs.memory.bytes_per_token);
  const TargetNeeds target = ModelLibrary::NeedsOfTarget(
      context.target_source, {.limits = pass, .taps = taps}, window_options);
  parts_[0] = {"target", target.memory, models_.TakeNeedsOfOtherRanks()};
  windows = {target.window_parts, window, pass.rows};
  // A replay needs a recurrent state, or a window, as it was.
  for (ProposerNeeds& needs : proposers)
    needs.observes_on_demand &= shape.recurrent_layers == 0 && windows.parts == 0;
}

// Only the default scheduler leaves requests without state, so under another nothing would be
// saved.
void Description::PlanProposersPages() {
  if (proposers.empty()) return;
  const std::string scheduler = chosen_.scheduler.Name();
  const MemoryNeeds& target = parts_.front().on_first_rank;
  if (proposers.back().borrows_pages && ProposerList::LastRebuildsState(proposers) && ranks_ == 1 &&
      (scheduler == kDefaultScheduler || scheduler == kCheckScheduler) && !chosen_.allocator &&
      !config_.has_kv_pages()) {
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

std::vector<RankMemory> Description::Ranks(std::span<const MemoryInfo> memory) const {
  std::vector<RankMemory> ranks;
  for (const MemoryInfo& info : memory) {
    const auto on_rank = ranks.empty() ? &Part::on_first_rank : &Part::on_other_ranks;
    MemoryNeeds needs;
    for (const Part& part : parts_) needs += part.*on_rank;
    needs.bytes_per_token *= windows.parts + 1;
    ranks.push_back({info, needs, StateBytes(parts_.front().*on_rank)});
  }
  return ranks;
}

MemoryPlan Description::Plan(std::span<const MemoryInfo> memory) {
  PassLimits& pass = context.limits.pass;
  const int logit_rows = FitLogitRows(config_, context.device_kind, pass, Ranks(memory).front(),
                                      context.target_source.Shape().vocabulary);
  if (std::exchange(pass.logit_rows, logit_rows) != logit_rows) Declare();
  MemoryPlan plan = PlanMemory(config_, context.device_kind, pass, Ranks(memory),
                               loans ? 1.0 / loans->Parts() : 0, windows);
  pass.context = plan.context;
  pass.requests = plan.requests;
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
    const bool is_target = &part == &parts_.front();
    const size_t state = is_target ? StateBytes(needs) : 0;
    return MemoryUse{part.owner,
                     needs.weight_bytes,
                     needs.bytes_per_token * kPageTokens * windows.PoolPages(plan.page_count),
                     needs.workspace_bytes + (needs.bytes_per_slot - state) * requests,
                     state * facts.states,
                     needs.bytes_per_token * (is_target ? windows.parts + 1 : 1)};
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
