#pragma once

#include "server/setup/assembly/assembly.h"
#include "server/setup/heads.h"
#include "server/text/text_model.h"

namespace outrider {

// The tokenizer, template and defaults of the config's model, which is in `folder`. Throws Error.
TextModel LoadTextOf(const Config& config, const std::filesystem::path& folder, int vocabulary,
                     int context);

// All that a command needs to answer prompts. Throws Error if any of it fails to load.
struct LoadedModel {
  LoadedModel(const Config& config, const PluginRegistry& plugins, Job* job,
              Proposers proposers = Proposers::kNamed)
      : assembly(RecognizeHeads(config, plugins), plugins, job, proposers),
        text(LoadTextOf(config, assembly.ModelFolder(), assembly.Shape().vocabulary,
                        assembly.Context())) {}

  Assembly assembly;
  const TextModel text;
};

}  // namespace outrider
