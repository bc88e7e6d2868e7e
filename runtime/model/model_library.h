#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/plugin_registry.h"
#include "outrider/model_source.h"
#include "runtime/checkpoint/hub.h"
#include "runtime/model/device_spec.h"

namespace outrider {

// Finds Hugging Face models in folders and on the hub. For one thread at a time.
class ModelLibrary final : public ModelCatalog {
 public:
  // `plugins`, which supplies quantizers, is copied. A quantized checkpoint whose config sets no
  // quantizer gets the one whose options have the type `stored_format_reader`.
  ModelLibrary(PluginRegistry plugins, HubSettings hub, std::string stored_format_reader = "");

  // Call it before any source's Needs. It comes later than Open, since the target's own type
  // decides the device's.
  void PlanFor(const DeviceSpec& device) { device_ = device; }

  ModelSource& Open(const ModelConfig& config) override;

 private:
  class Source;

  PluginRegistry plugins_;
  HubSettings hub_;
  std::string stored_format_reader_;
  DeviceSpec device_;
  // By serialized config.
  std::map<std::string, std::unique_ptr<ModelSource>> sources_;
};

}  // namespace outrider
