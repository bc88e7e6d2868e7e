#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "core/internal/model.h"
#include "core/loader/plugin_registry.h"
#include "outrider/config.pb.h"
#include "outrider/model_source.h"
#include "runtime/exchange.h"
#include "runtime/hub/hub.h"
#include "runtime/library/device_spec.h"
#include "runtime/library/tensor_ledger.h"

namespace outrider {

class RankGroup;
struct LoadedShard;

struct TargetNeeds {
  MemoryNeeds memory;
  // The parts of a page that its windows give back. Each is as large as a page of `memory`.
  int window_parts = 0;
};

// Finds Hugging Face models in folders and on the hub. For one thread at a time.
class ModelLibrary final : public ModelCatalog {
 public:
  // `plugins`, which supplies quantizers, is copied. A quantized checkpoint whose config sets no
  // quantizer gets the one whose options have the type `stored_format_reader`.
  ModelLibrary(PluginRegistry plugins, HubSettings hub, std::string stored_format_reader = "");

  // Gives the model with the target's path and revision these `hf_overrides`, and any other whole
  // model those that set RoPE. Call it before Open.
  void Override(const ModelConfig& target, std::string hf_overrides);

  // Gives the target this kv_cache_dtype, and any other model the target's, unless their configs
  // have their own. Call it before any source's Needs or Load. Returns whether the target's KV is
  // in FP8. Throws Error.
  bool KeepKvAs(const ModelConfig& target, EngineConfig::Precision dtype);

  // Call it before any source's Needs. It comes later than Open, since the target's own type
  // decides the device's.
  void PlanFor(const DeviceSpec& device, int ranks = 1) {
    device_ = device;
    ranks_ = ranks;
  }
  // With several ranks, call it before any source's Load.
  void SpreadOver(RankGroup& group) { group_ = &group; }

  ModelSource& Open(const ModelConfig& config) override;

  // As the source's Needs and Load, but its windows may give pages back, which takes the engine's
  // allocator. `target` must be from Open.
  static TargetNeeds NeedsOfTarget(ModelSource& target, const ModelOptions& options,
                                   const WindowOptions& windows);
  static std::unique_ptr<Model> LoadTarget(ModelSource& target, Device& device,
                                           const ModelOptions& options,
                                           const WindowOptions& windows);

  // Fetches a model's weights if its Needs depend on what they hold. Without this call, weights
  // that are not here yet are planned from config.json alone.
  void FetchForExactPlan(const ModelConfig& config);

  // Call it once every plugin is created. Throws Error, naming them, if the checkpoint of a loaded
  // model or network has tensors that nothing reads.
  void RequireTensorsRead();

  // A source's Needs are rank 0's. This is the most that any other rank needs, for all the calls
  // since it was last taken.
  MemoryNeeds TakeNeedsOfOtherRanks() { return std::exchange(other_ranks_, {}); }

  // For a rank other than 0, whose device and exchange must outlive the shard. Throws Error.
  LoadedShard LoadShard(const ModelConfig& config, Device& device, Exchange& exchange,
                        const ModelOptions& options, const WindowOptions& windows);

 private:
  class Source;

  PluginRegistry plugins_;
  HubSettings hub_;
  std::string stored_format_reader_;
  ModelConfig target_;
  std::string hf_overrides_;
  DeviceSpec device_;
  int ranks_ = 1;
  EngineConfig::Precision kv_cache_dtype_ = EngineConfig::AUTO;
  RankGroup* group_ = nullptr;
  MemoryNeeds other_ranks_;
  // By folder, which several configs may share.
  std::map<std::filesystem::path, TensorLedger> ledgers_;
  // By serialized config.
  std::map<std::string, std::unique_ptr<ModelSource>> sources_;
};

}  // namespace outrider
