#pragma once

#include <memory>
#include <string>

#include "server/setup/assembly/assembly.h"
#include "tools/benchmark/full_drafts.h"
#include "tools/benchmark/targets.h"
#include "tools/benchmark/workload.h"

namespace outrider::benchmark {

// An engine on the GPU with `fields` in text format, and dummy weights unless those name a model.
// The rest is as in the server, but that the scheduler is fcfs.
class DummyServer {
 public:
  explicit DummyServer(const Setting& setting, const std::string& fields = "",
                       const std::string& size = "8b",
                       const std::function<void(PluginRegistry&)>& add_plugins = FullDrafts::AddTo);

  Assembly& GetAssembly() { return *assembly_; }
  Engine& GetEngine() { return assembly_->GetEngine(); }
  // Throws Error if its requests could not all run at once.
  Timing Run(const Workload& workload);
  // The target's weights and KV that a step must read, over what the card could in that time.
  double ReadShare(const Timing& timing, const CardLimits& limits) const;

 private:
  std::unique_ptr<Assembly> assembly_;
};

inline constexpr const char* kAdaptiveFields =
    "scheduler { [type.googleapis.com/outrider.adaptive.AdaptiveConfig] {} }";
// `name` is that of a shipped quantizer, such as "Int4". The first is a ModelConfig's field, and
// the second quantizes the target.
std::string QuantizerField(const std::string& name);
std::string Quantized(const std::string& name);
// Fields under which every step of a request has this many rows.
std::string VerifyingFields(int rows);
// Fields under which each token of the proposer's is accepted with a chance of 0.8.
std::string ImposedFields(const std::string& proposer, int depth, int repeat_period = 0);
std::string DraftModelOptions(const Setting& setting, const std::string& size,
                              const std::string& model_fields = "");
std::string EagleOptions(const Setting& setting, const std::string& fields = "",
                         const std::string& size = "8b");
std::string DFlashOptions(const Setting& setting, const std::string& fields = "",
                          const std::string& model_fields = "");

// Many short answers, so that the context stays near 256 tokens while acceptance averages out.
inline const Workload kShortAnswers = {.steps = 24, .rounds = 12};
inline const Workload kPrefill = {.prompt_tokens = 2048, .steps = 0, .rounds = 21};

inline Timing Plain(const Setting& setting) { return DummyServer(setting).Run(kShortAnswers); }

std::string Pace(const Timing& timing);

}  // namespace outrider::benchmark
