#pragma once

#include "server/setup/assembly/assembly.h"
#include "server/setup/heads.h"
#include "server/text/text_model.h"

namespace outrider {

// All that a command needs to answer prompts. Throws Error if any of it fails to load.
struct LoadedModel {
  LoadedModel(const Config& config, const PluginRegistry& plugins, Job* job,
              Proposers proposers = Proposers::kNamed)
      : assembly(RecognizeHeads(config, plugins), plugins, job, proposers),
        text(LoadTextModel(config.server(),
                           {.folder = assembly.ModelFolder(),
                            .hf_overrides = config.hf_overrides(),
                            .tokenizer_folder = TokenizerFolder(config),
                            .dummy_weights = config.model().load_format() == ModelConfig::DUMMY,
                            .vocabulary = assembly.Shape().vocabulary,
                            .context = assembly.Context()})) {}

  Assembly assembly;
  const TextModel text;

 private:
  std::filesystem::path TokenizerFolder(const Config& config) const {
    const ModelConfig& tokenizer = config.server().tokenizer();
    const std::string& path = tokenizer.path().empty() ? config.model().path() : tokenizer.path();
    if (path == config.model().path() && tokenizer.revision().empty())
      return assembly.ModelFolder();
    return LocateModel(path, tokenizer.revision(), ModelFiles::kTokenizer, HubSettingsFor(config));
  }
};

}  // namespace outrider
