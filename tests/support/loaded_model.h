#pragma once

#include <memory>
#include <string>

#include "outrider/config.pb.h"
#include "runtime/library/model_library.h"

namespace outrider::test {

inline ModelConfig ModelAt(const std::string& folder, ModelConfig::LoadFormat format) {
  ModelConfig config;
  config.set_path(folder);
  config.set_load_format(format);
  return config;
}

inline std::unique_ptr<Model> LoadModel(Device& device, const ModelConfig& config,
                                        const ModelOptions& options,
                                        const PluginRegistry& plugins = {}) {
  return ModelLibrary(plugins, HubSettingsFromEnvironment(), "outrider.quant.CheckpointConfig")
      .Open(config)
      .Load(device, options);
}

}  // namespace outrider::test
