#include "server/assembly/assembly.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "core/paged_allocator.h"
#include "core/random_seed.h"
#include "outrider/operations.h"
#include "server/assembly/engine_settings.h"
#include "server/assembly/memory_plan.h"
#include "server/assembly/memory_table.h"

namespace outrider {
namespace {

using google::protobuf::Any;

// A plugin's factory with the options that chose it.
template <typename FactoryT>
struct Chosen {
  Chosen(const PluginRegistry& plugins, const Any& chosen_options, const char* field)
      : options(chosen_options), factory(plugins.Find<FactoryT>(options, field)) {}

  std::string Name() const { return PluginRegistry::TypeName(options); }
  auto Describe(const DescribeContext& context) const { return factory.describe(options, context); }
  auto Create(const auto& context) const { return factory.create(options, context); }

  Any options;
  const FactoryT& factory;
};

Any OrDefault(const Any& options, const std::string& type) {
  if (!options.type_url().empty()) return options;
  Any empty;
  empty.set_type_url("type.googleapis.com/" + type);
  return empty;
}

struct ChosenPlugins {
  ChosenPlugins(const Config& config, const PluginRegistry& plugins)
      : verifier(plugins, OrDefault(config.verifier(), "outrider.rejection.RejectionConfig"),
                 "verifier"),
        scheduler(plugins, OrDefault(config.scheduler(), "outrider.adaptive.AdaptiveConfig"),
                  "scheduler") {
    for (const Any& options : config.proposers()) {
      proposers.emplace_back(plugins, options, "proposers");
    }
    if (config.has_kv_allocator())
      allocator.emplace(plugins, config.kv_allocator(), "kv_allocator");
  }

  std::vector<Chosen<ProposerFactory>> proposers;
  Chosen<VerifierFactory> verifier;
  Chosen<SchedulerFactory> scheduler;
  std::optional<Chosen<KVAllocatorFactory>> allocator;
};

// What all parts declare, before any is made.
struct Description {
  Description(const ChosenPlugins& chosen, const DescribeContext& context, const DeviceSpec& spec) {
    for (const auto& proposer : chosen.proposers) {
      const ProposerNeeds& needs = proposers.emplace_back(proposer.Describe(context));
      memory += needs.memory;
      taps.insert(taps.end(), needs.taps.begin(), needs.taps.end());
      lookahead_tokens = std::max(lookahead_tokens, needs.lookahead_tokens);
    }
    const int vocabulary = context.target_source.Shape().vocabulary;
    target = context.target_source.Needs({context.limits.pass, 0, taps});
    engine = Engine::Needs(context.limits, vocabulary);
    engine += chosen.verifier.Describe(context);
    engine += chosen.scheduler.Describe(context);
    if (chosen.allocator) engine += chosen.allocator->Describe(context);
    engine.workspace_bytes += spec.OverheadBytes(context.limits.pass.logit_rows, vocabulary);
    memory += target;
    memory += engine;
  }

  std::vector<ProposerNeeds> proposers;
  std::vector<int> taps;
  int lookahead_tokens = 0;
  MemoryNeeds target;
  MemoryNeeds engine;
  // The sum over all parts.
  MemoryNeeds memory;
};

// "outrider.ngram.NgramConfig" becomes "ngram".
std::string ShortName(const std::string& type) {
  constexpr std::string_view kShipped = "outrider.";
  const size_t end = type.rfind('.');
  if (!type.starts_with(kShipped) || end < kShipped.size()) return type;
  return type.substr(kShipped.size(), end - kShipped.size());
}

EngineFacts MakeFacts(const ChosenPlugins& chosen, const Description& description,
                      const DescribeContext& context, int page_count) {
  EngineFacts facts = {context.device_kind, context.limits, page_count - 1};
  const auto add_memory = [&](const std::string& owner, const MemoryNeeds& needs) {
    facts.memory.push_back(
        {owner, needs.weight_bytes, needs.bytes_per_token * kPageTokens * page_count,
         needs.workspace_bytes + needs.bytes_per_slot * context.limits.pass.requests});
  };
  add_memory("target", description.target);
  add_memory("engine", description.engine);
  for (size_t i = 0; i < chosen.proposers.size(); ++i) {
    const ProposerNeeds& needs = description.proposers[i];
    facts.proposers.push_back(
        {ShortName(chosen.proposers[i].Name()), needs.context, !needs.taps.empty()});
    add_memory(facts.proposers.back().name, needs.memory);
  }
  return facts;
}

// CUDA's own share is the one part of the plan that is an estimate.
void LogMemoryInUse(const MemoryInfo& before, const MemoryInfo& after, const MemoryPlan& plan) {
  const auto taken = static_cast<int64_t>(before.free_bytes - after.free_bytes);
  spdlog::log(
      taken > plan.budget_bytes ? spdlog::level::warn : spdlog::level::info,
      "Loading took {:.2f} GiB of the GPU's memory, {:.2f} of it for CUDA's code and graphs",
      GiB(taken), GiB(taken - static_cast<int64_t>(after.allocated_bytes)));
}

std::unique_ptr<Engine> MakeEngine(const ChosenPlugins& chosen, const Description& description,
                                   const CreateContext& context, const EngineConfig& config,
                                   std::vector<LoadLimit> load_limits) {
  EngineParts parts = {.device = context.device,
                       .target = context.target,
                       .sampler = context.sampler,
                       .limits = context.limits,
                       .page_count = context.page_count,
                       .seed = config.has_seed() ? config.seed() : RandomSeed(),
                       .load_limits = std::move(load_limits)};
  for (size_t i = 0; i < chosen.proposers.size(); ++i) {
    const auto& proposer = chosen.proposers[i];
    spdlog::info("Speculating up to {} tokens ahead with {}", context.limits.draft_depth,
                 proposer.Name());
    parts.proposers.push_back(
        {proposer.Name(), description.proposers[i], proposer.Create(context)});
  }
  parts.verifier = chosen.verifier.Create(context);
  if (const VerifierTraits traits = parts.verifier->Traits(); !traits.exact) {
    spdlog::warn("The verifier {} is not exact: {}", chosen.verifier.Name(), traits.caveat);
  }
  const HostContext host = {context.limits, context.page_count, description.lookahead_tokens,
                            &context.sizes};
  parts.scheduler = chosen.scheduler.Create(host);
  parts.allocator = chosen.allocator
                        ? chosen.allocator->Create(host)
                        : std::make_unique<PagedAllocator>(host, !config.disable_prefix_caching());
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
  HubSettings settings = HubSettingsFromEnvironment();
  if (!config.download_dir().empty()) settings.cache = config.download_dir();
  return settings;
}

ModelLibrary LibraryFor(const Config& config, const PluginRegistry& plugins) {
  return {plugins, HubSettingsFor(config), "outrider.quant.CheckpointConfig"};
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
  std::unique_ptr<Model> target;
  std::unique_ptr<Sampler> sampler;
  std::unique_ptr<Engine> engine;
};

Assembly::Assembly(const Config& config, const PluginRegistry& plugins)
    : parts_(std::make_unique<Parts>(config, plugins)) {
  Parts& parts = *parts_;
  const ChosenPlugins chosen(config, plugins);
  std::vector<LoadLimit> load_limits = ChooseLoadLimits(config.engine());
  ModelSource& source = parts.models.Open(config.model());
  const ModelShape& shape = source.Shape();
  const DeviceSpec& spec = parts.spec = ChooseDevice(config.engine(), shape);
  parts.models.PlanFor(spec);
  DescribeContext context = {ChooseLimits(config, spec.kind, shape),
                             spec.kind,
                             spec.activation_type,
                             source,
                             parts.models,
                             parts.spec};
  const Description description(chosen, context, spec);

  parts.device = OpenDevice(config.engine(), spec);
  spdlog::info("Loading {} on {}", source.Name(), parts.device->Name());
  PassLimits& pass = context.limits.pass;
  const MemoryInfo memory = parts.device->Memory();
  const MemoryPlan plan = PlanMemory(config.engine(), spec.kind, memory, pass, description.memory);
  if (plan.context < pass.context) {
    spdlog::warn("Serving a context of {} tokens, which is what fits of the model's {}",
                 plan.context, pass.context);
  }
  pass.context = plan.context;
  parts.facts = MakeFacts(chosen, description, context, plan.page_count);
  parts.facts.caches_prefixes = chosen.allocator || !config.engine().disable_prefix_caching();
  for (const std::string& line : DescribeMemory(parts.facts, plan)) spdlog::info("{}", line);
  parts.folder = source.Folder();

  parts.target = source.Load(*parts.device, {pass, plan.page_count, description.taps});
  parts.sampler = parts.device->Ops().MakeSampler(pass.logit_rows, shape.vocabulary);
  parts.engine = MakeEngine(
      chosen, description, {context, *parts.device, *parts.target, *parts.sampler, plan.page_count},
      config.engine(), std::move(load_limits));
  if (spec.kind == DeviceKind::kCuda) LogMemoryInUse(memory, parts.device->Memory(), plan);
}

Assembly::~Assembly() = default;

Engine& Assembly::GetEngine() { return *parts_->engine; }
Device& Assembly::GetDevice() { return *parts_->device; }
const std::filesystem::path& Assembly::ModelFolder() const { return parts_->folder; }
const ModelShape& Assembly::Shape() const { return parts_->target->Shape(); }
const EngineFacts& Assembly::Facts() const { return parts_->facts; }

}  // namespace outrider
