// The configs that a plan weighs against each other. All of it throws Error.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/loader/plugin_registry.h"
#include "outrider/config.pb.h"
#include "runtime/library/model_library.h"

namespace outrider::plan {

// The model of a shipped proposer that has one.
std::optional<ModelConfig> ModelOf(const google::protobuf::Any& proposer);

// Makes `config` need no download of weights: those that are not at hand become dummies. Heads are
// recognized by their tensors, or else by their shape.
Config WithWeightsAtHand(Config config, const PluginRegistry& plugins, ModelLibrary& models);

struct Variant {
  // Of the target's weights, such as "INT8".
  std::string precision;
  Config config;
  bool is_as_given = false;
};

// Each precision without the proposers and with them. A checkpoint that is stored quantized has
// only one. Exactly one variant is as given.
std::vector<Variant> ListVariants(const Config& config, ModelLibrary& models);

}  // namespace outrider::plan
