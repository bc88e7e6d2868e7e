#include "server/setup/assembly/assembly.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "core/engine/paged_allocator.h"
#include "core/engine/random_seed.h"
#include "core/engine/request_validation.h"
#include "core/engine/window_allocator.h"
#include "core/internal/operations.h"
#include "outrider/attention.h"
#include "runtime/kv_placement.h"
#include "runtime/library/rank_group.h"
#include "runtime/log/long_task.h"
#include "server/setup/assembly/description.h"
#include "server/setup/assembly/engine_settings.h"
#include "server/setup/assembly/memory_table.h"

namespace outrider {
namespace {

// CUDA's own share is the one part of the plan that is an estimate.
void LogMemoryInUse(const MemoryInfo& before, const MemoryInfo& after, const MemoryPlan& plan) {
  const auto taken = static_cast<int64_t>(before.free_bytes - after.free_bytes);
  spdlog::log(
      taken > plan.budget_bytes.front() ? spdlog::level::warn : spdlog::level::info,
      "Loading took {:.2f} GiB of the GPU's memory, {:.2f} of it for CUDA's code and graphs",
      GiB(taken), GiB(taken - static_cast<int64_t>(after.allocated_bytes)));
}

// A proposer's spare pages lie past those of requests.
std::unique_ptr<Proposer> MakeProposer(const Chosen<ProposerFactory>& proposer, int spare_pages,
                                       CreateContext context, const LoanLayout* loans) {
  std::vector<PageId> spares;
  spares.reserve(spare_pages);
  for (int i = 0; i < spare_pages; ++i) {
    spares.push_back(loans == nullptr ? context.page_count + i
                                      : loans->Part(context.page_count + i / loans->Parts(),
                                                    i % loans->Parts()));
  }
  context.spare_pages = spares;
  context.page_count += spare_pages;
  if (loans != nullptr) {
    context.page_count = loans->pool_pages * loans->Parts();
    context.kv_memory = Internal(context.target).KvPool()->Placement().layers.front().data;
  }
  return proposer.Create(context);
}

std::vector<ProposerEntry> MakeProposers(const ChosenPlugins& chosen,
                                         const Description& description,
                                         const CreateContext& context, Proposers origin) {
  std::vector<ProposerEntry> entries;
  for (size_t i = 0; i < chosen.proposers.size(); ++i) {
    const auto& proposer = chosen.proposers[i];
    const ProposerNeeds& needs = description.proposers[i];
    const bool is_last = i + 1 == chosen.proposers.size();
    const LoanLayout* loans = description.loans && is_last ? &*description.loans : nullptr;
    try {
      entries.push_back(
          {proposer.Name(), needs, MakeProposer(proposer, needs.spare_pages, context, loans)});
    } catch (const DeviceError&) {
      throw;
    } catch (const Error& error) {
      if (origin == Proposers::kNamed || !is_last) throw;
      spdlog::warn("Serving without {}: {}", proposer.Name(), error.what());
      break;
    }
    const Limits& limits = context.limits;
    const int depth = needs.drafts_deep ? limits.DeepestDraft() : limits.draft_depth;
    spdlog::info("Speculating up to {} tokens ahead with {}", std::min(depth, needs.max_depth),
                 proposer.Name());
  }
  return entries;
}

std::unique_ptr<Engine> MakeEngine(const ChosenPlugins& chosen, const Description& description,
                                   const CreateContext& context, const EngineConfig& config,
                                   std::vector<ProposerEntry> proposers,
                                   std::vector<LoadLimit> load_limits, int spare_states) {
  EngineParts parts = {.device = context.device,
                       .target = context.target,
                       .sampler = context.sampler,
                       .limits = context.limits,
                       .page_count = context.page_count,
                       .proposers = std::move(proposers),
                       .seed = config.has_seed() ? config.seed() : RandomSeed(),
                       .load_limits = std::move(load_limits),
                       .spare_states = spare_states,
                       .loans = description.loans,
                       .windows = description.windows};
  parts.verifier = chosen.verifier.Create(context);
  if (const VerifierTraits traits = parts.verifier->Traits(); !traits.exact) {
    spdlog::warn("The verifier {} is not exact: {}", chosen.verifier.Name(), traits.caveat);
  }
  const HostContext host = {context.limits,
                            context.page_count,
                            description.lookahead_tokens,
                            &context.sizes,
                            context.target.Shape().recurrent_layers > 0,
                            parts.loans.has_value(),
                            context.counters};
  // A scheduler sizes its trial steps by the pages.
  HostContext for_scheduler = host;
  for_scheduler.page_count = parts.PagesWithState();
  parts.scheduler = chosen.scheduler.Create(for_scheduler);
  const bool caches = !config.disable_prefix_caching();
  if (chosen.allocator) {
    parts.allocator = chosen.allocator->Create(host);
  } else if (parts.windows.parts > 0) {
    parts.allocator = std::make_unique<WindowAllocator>(host, parts.windows, caches);
  } else {
    parts.allocator = std::make_unique<PagedAllocator>(host, caches);
  }
  const LongTask task("Running trial steps");
  return std::make_unique<Engine>(std::move(parts));
}

}  // namespace

std::filesystem::path InstallPrefix() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}

PluginRegistry LoadShippedPlugins() {
  const std::filesystem::path folder = InstallPrefix() / "lib" / "outrider";
  std::error_code error;
  std::vector<std::filesystem::path> libraries;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    if (entry.path().extension() == ".so") libraries.push_back(entry.path());
  }
  if (error) {
    throw Error(fmt::format("{}: cannot list the plugins: {}", folder.string(), error.message()));
  }
  std::ranges::sort(libraries);
  PluginRegistry registry;
  for (const std::filesystem::path& library : libraries) registry.Load(library);
  return registry;
}

HubSettings HubSettingsFor(const Config& config) {
  return HubSettingsFromEnvironment(config.download_dir());
}

ModelLibrary LibraryFor(const Config& config, const PluginRegistry& plugins) {
  ModelLibrary models(plugins, HubSettingsFor(config), "outrider.quant.CheckpointConfig");
  models.Override(config.model(), config.hf_overrides());
  return models;
}

// In order of dependence: each is destroyed before those above it.
struct Assembly::Parts {
  Parts(const Config& config, const PluginRegistry& plugins)
      : models(LibraryFor(config, plugins)) {}

  ModelLibrary models;
  DeviceSpec spec;
  std::filesystem::path folder;
  EngineFacts facts;
  std::unique_ptr<Device> device;
  std::optional<RankGroup> group;
  std::unique_ptr<Model> target;
  std::unique_ptr<Sampler> sampler;
  std::unique_ptr<Engine> engine;
};

Assembly::Assembly(const Config& config, const PluginRegistry& plugins, Job* job,
                   Proposers proposers)
    : parts_(std::make_unique<Parts>(config, plugins)) {
  const LongTask task("Preparing " + config.model().path());
  Parts& parts = *parts_;
  const ChosenPlugins chosen(config, plugins);
  std::vector<LoadLimit> load_limits = ChooseLoadLimits(config.engine());
  ModelSource& source = parts.models.Open(config.model());
  const ModelShape& shape = source.Shape();
  const DeviceSpec& spec = parts.spec = ChooseDevice(config.engine(), shape);
  if (spec.kind == DeviceKind::kCpu) ExplainUseOfCpu(config.engine());
  const Placement placement = job != nullptr ? job->GetPlacement() : Placement();
  parts.models.FetchForExactPlan(config.model());
  Description description(config, chosen, parts.models, spec, placement.ranks);
  const DescribeContext& context = description.context;

  const DeviceOptions options = ChooseDeviceOptions(config.engine(), placement);
  parts.device = spec.Open(options);
  std::vector<MemoryInfo> memory = {parts.device->Memory()};
  if (job != nullptr) {
    parts.models.SpreadOver(parts.group.emplace(*job, *parts.device, options, shape));
    memory = parts.group->Memory();
  }
  spdlog::info("Loading {} on {}{}", source.Name(),
               job != nullptr ? fmt::format("{} ranks, the first with ", placement.ranks) : "",
               parts.device->Name());
  const PassLimits& pass = context.limits.pass;
  const PassLimits wanted = pass;
  const MemoryPlan plan = description.Plan(memory);
  if (plan.context < wanted.context) {
    spdlog::warn("Serving a context of {} tokens, which is what fits of the model's {}",
                 plan.context, wanted.context);
  }
  if (plan.requests < wanted.requests && config.engine().has_max_num_seqs()) {
    spdlog::warn(
        "Running at most {} requests at once, since the states of {} would leave too little KV",
        plan.requests, wanted.requests);
  }
  parts.facts = description.Facts(plan);
  parts.facts.caches_prefixes = chosen.allocator || !config.engine().disable_prefix_caching();
  for (const std::string& line : DescribeMemory(parts.facts, plan)) spdlog::info("{}", line);
  parts.folder = source.Folder();

  const int pool_pages = description.windows.PoolPages(plan.page_count);
  parts.target = ModelLibrary::LoadTarget(source, *parts.device,
                                          {.limits = pass,
                                           .page_count = pool_pages + description.pages_for_spares,
                                           .taps = description.taps,
                                           .spare_states = plan.spare_states},
                                          description.window_options);
  parts.sampler = parts.device->Ops().MakeSampler(pass.logit_rows, shape.vocabulary);
  const CreateContext creating = {context, *parts.device, *parts.target, *parts.sampler,
                                  pool_pages};
  parts.facts.counters = creating.counters;
  std::vector<ProposerEntry> entries = MakeProposers(chosen, description, creating, proposers);
  if (entries.size() < chosen.proposers.size()) {
    parts.facts.proposers.pop_back();
    parts.facts.memory.pop_back();
    description.loans.reset();
  }
  parts.engine = MakeEngine(chosen, description, creating, config.engine(), std::move(entries),
                            std::move(load_limits), plan.spare_states);
  parts.models.RequireTensorsRead();
  if (spec.kind == DeviceKind::kCuda) LogMemoryInUse(memory.front(), parts.device->Memory(), plan);
}

Assembly::~Assembly() = default;

Engine& Assembly::GetEngine() { return *parts_->engine; }
Device& Assembly::GetDevice() { return *parts_->device; }
Model& Assembly::GetTarget() { return *parts_->target; }
const std::filesystem::path& Assembly::ModelFolder() const { return parts_->folder; }
const ModelShape& Assembly::Shape() const { return parts_->target->Shape(); }
const EngineFacts& Assembly::Facts() const { return parts_->facts; }

bool Assembly::CanAnswerInFull(const Request& request) const {
  try {
    ValidateRequest(RequestGroup::Of(request), Shape().vocabulary, Context());
  } catch (const InvalidRequest& error) {
    spdlog::debug("A request of the server's own is left out: {}", error.what());
    return false;
  }
  return std::ssize(request.prompt) + request.max_tokens <= Context();
}

}  // namespace outrider
