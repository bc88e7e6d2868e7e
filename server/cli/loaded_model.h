#pragma once

#include "server/assembly/assembly.h"
#include "server/generation/text_model.h"

namespace outrider {

// All that a command needs to answer prompts. Throws Error if any of it fails to load.
struct LoadedModel {
  LoadedModel(const Config& config, const PluginRegistry& plugins)
      : assembly(config, plugins),
        text(LoadTextModel({.folder = assembly.ModelFolder(),
                            .chat_template = config.server().chat_template(),
                            .dummy_weights = config.model().load_format() == ModelConfig::DUMMY,
                            .vocabulary = assembly.Shape().vocabulary,
                            .context = assembly.Context()})) {}

  Assembly assembly;
  const TextModel text;
};

}  // namespace outrider
