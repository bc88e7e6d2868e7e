#include "server/setup/loaded_model.h"

namespace outrider {

TextModel LoadTextOf(const Config& config, const std::filesystem::path& folder, int vocabulary,
                     int context) {
  const ModelConfig& tokenizer = config.server().tokenizer();
  const std::string& path = tokenizer.path().empty() ? config.model().path() : tokenizer.path();
  const bool is_the_models = path == config.model().path() && tokenizer.revision().empty();
  return LoadTextModel(config.server(),
                       {.folder = folder,
                        .hf_overrides = config.hf_overrides(),
                        .tokenizer_folder = is_the_models ? folder
                                                          : LocateModel(path, tokenizer.revision(),
                                                                        ModelFiles::kTokenizer,
                                                                        HubSettingsFor(config)),
                        .dummy_weights = config.model().load_format() == ModelConfig::DUMMY,
                        .vocabulary = vocabulary,
                        .context = context});
}

}  // namespace outrider
