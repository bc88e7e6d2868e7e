#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "core/engine/engine.h"
#include "core/loader/plugin_registry.h"
#include "outrider/config.pb.h"
#include "outrider/device.h"
#include "outrider/model_shape.h"
#include "runtime/hub/hub.h"
#include "runtime/library/model_library.h"
#include "server/setup/assembly/engine_facts.h"

namespace outrider {

class Job;

// The folder that holds the running program's bin/, with lib/ and share/ beside it.
std::filesystem::path InstallPrefix();

// The shipped plugins, from lib/outrider under InstallPrefix. Throws Error.
PluginRegistry LoadShippedPlugins();

// How models are fetched: as the environment says, into the config's download_dir if it has one.
HubSettings HubSettingsFor(const Config& config);
// One that fetches so, applies hf_overrides, and reads quantized checkpoints with the shipped
// plugin.
ModelLibrary LibraryFor(const Config& config, const PluginRegistry& plugins);

// Nobody has asked for default ones, so the last is left out if it fails to load.
enum class Proposers { kNamed, kDefault };

// A device, a model, plugins and an engine, wired together as a Config says.
class Assembly {
 public:
  // Fetches the models, plans memory, loads and logs what it did. `plugins` must hold every plugin
  // that `config` uses. With no verifier or scheduler there, it takes `rejection` and `adaptive`.
  // `job` has the other ranks, if there are any, and must outlive it. Throws Error with one message
  // that names the cause.
  Assembly(const Config& config, const PluginRegistry& plugins, Job* job = nullptr,
           Proposers proposers = Proposers::kNamed);
  ~Assembly();

  // For one thread at a time.
  Engine& GetEngine();
  Device& GetDevice();
  Model& GetTarget();

  // These never change, so any thread may read them.

  // The local folder with the target's config, tokenizer and chat template.
  const std::filesystem::path& ModelFolder() const;
  const ModelShape& Shape() const;
  const EngineFacts& Facts() const;
  // Most tokens of prompt and answer together.
  int Context() const { return Facts().limits.pass.context; }
  // Whether a made-up request fits the context and the vocabulary, which a tokenizer may exceed.
  bool CanAnswerInFull(const Request& request) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace outrider
