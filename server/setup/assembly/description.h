// What a config asks for, worked out with no device and no weights. All of it throws Error.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/engine/page_loans.h"
#include "core/loader/plugin_registry.h"
#include "outrider/config.pb.h"
#include "runtime/library/model_library.h"
#include "server/setup/assembly/engine_facts.h"
#include "server/setup/assembly/memory_plan.h"

namespace outrider {

inline constexpr const char* kDefaultScheduler = "outrider.adaptive.AdaptiveConfig";
inline constexpr const char* kDefaultVerifier = "outrider.rejection.RejectionConfig";
// The scheduler of `outrider check`, under which a proposer gets its pages as it does by default.
inline constexpr const char* kCheckScheduler = "outrider.check.Script";

// A plugin's factory with the options that chose it.
template <typename FactoryT>
struct Chosen {
  Chosen(const PluginRegistry& plugins, const google::protobuf::Any& chosen_options,
         const char* field)
      : options(chosen_options), factory(plugins.Find<FactoryT>(options, field)) {}

  std::string Name() const { return PluginRegistry::TypeName(options); }
  auto Describe(const DescribeContext& context) const { return factory.describe(options, context); }
  auto Create(const auto& context) const { return factory.create(options, context); }

  google::protobuf::Any options;
  const FactoryT& factory;
};

// `plugins` must outlive it.
struct ChosenPlugins {
  ChosenPlugins(const Config& config, const PluginRegistry& plugins);

  std::vector<Chosen<ProposerFactory>> proposers;
  Chosen<VerifierFactory> verifier;
  Chosen<SchedulerFactory> scheduler;
  std::optional<Chosen<KVAllocatorFactory>> allocator;
};

// What all parts declare, before any is made. `models`, `spec` and the plugins must outlive it.
class Description {
 public:
  Description(const Config& config, ChosenPlugins chosen, ModelLibrary& models,
              const DeviceSpec& spec, int ranks);

  // Plans for the memory of each rank, and lowers the limits to what fits.
  MemoryPlan Plan(std::span<const MemoryInfo> memory);
  EngineFacts Facts(const MemoryPlan& plan) const;

  DescribeContext context;
  std::vector<ProposerNeeds> proposers;
  std::vector<int> taps;
  int lookahead_tokens = 0;
  // Set if the last proposer borrows its pages. Its `pool_pages` comes with the plan.
  std::optional<LoanLayout> loans;
  // The target's pages past the pool, which hold that proposer's spare ones.
  int pages_for_spares = 0;
  // What the target is asked, and what it makes of that.
  WindowOptions window_options;
  WindowLayout windows;

 private:
  struct Part {
    std::string owner;
    MemoryNeeds on_first_rank;
    MemoryNeeds on_other_ranks;
  };

  // For the context's limits.
  void Declare();
  void PlanTarget();
  void PlanProposersPages();
  std::vector<RankMemory> Ranks(std::span<const MemoryInfo> memory) const;
  size_t StateBytes(const MemoryNeeds& target) const;

  EngineConfig config_;
  ChosenPlugins chosen_;
  ModelLibrary& models_;
  const DeviceSpec& spec_;
  int ranks_;
  bool fp8_kv_;
  // In the order of EngineFacts::memory.
  std::vector<Part> parts_;
};

}  // namespace outrider
