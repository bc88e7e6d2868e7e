#include "server/commands/plan/variants.h"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>

#include "runtime/checkpoint/model_config.h"
#include "runtime/checkpoint/weights.h"
#include "server/setup/flags/plugin_options.h"
#include "server/setup/flags/quantization_flags.h"
#include "server/setup/heads.h"

namespace outrider::plan {

using google::protobuf::Any;

std::optional<ModelConfig> ModelOf(const Any& proposer) {
  if (!HasModelOption(proposer) || GetModelOption(proposer).path().empty()) return std::nullopt;
  return GetModelOption(proposer);
}

Config WithWeightsAtHand(Config config, const PluginRegistry& plugins, ModelLibrary& models) {
  models.Open(config.model()).Shape();
  if (!HasWeights(models.Open(config.model()).Folder()))
    config.mutable_model()->set_load_format(ModelConfig::DUMMY);
  for (Any& proposer : *config.mutable_proposers()) {
    const std::optional<ModelConfig> model = ModelOf(proposer);
    if (model && !HasWeights(models.Open(*model).Folder()))
      SetOption(proposer, "model.load_format", "DUMMY");
  }
  return RecognizeHeads(config, plugins);
}

std::vector<Variant> ListVariants(const Config& config, ModelLibrary& models) {
  const Any& given = config.model().quantizer();
  std::vector<std::pair<std::string, Any>> precisions = {{"as stored", given}};
  if (ReadStoredFormat(models.Open(config.model()).Folder(), config.hf_overrides()).empty()) {
    precisions = {{"16-bit", {}}};
    for (const std::string method : {"fp8", "int8", "int4", "nf4"}) {
      const Any quantizer = ChooseQuantizer({"", {method}}, given);
      // These take about the memory of the integers, so they have rows only if they are given.
      if (!method.starts_with("int") && quantizer.type_url() != given.type_url()) continue;
      precisions.emplace_back(boost::to_upper_copy(method), quantizer);
    }
  }
  const auto is_given = [&](const auto& precision) {
    return precision.second.type_url() == given.type_url();
  };
  if (std::ranges::none_of(precisions, is_given))
    precisions.emplace_back(PluginRegistry::TypeName(given), given);

  std::vector<Variant> variants;
  for (const auto& precision : precisions) {
    Variant variant = {precision.first, config, is_given(precision)};
    *variant.config.mutable_model()->mutable_quantizer() = precision.second;
    if (precision.second.type_url().empty()) variant.config.mutable_model()->clear_quantizer();
    if (!config.proposers().empty()) {
      variants.push_back({precision.first, variant.config});
      variants.back().config.clear_proposers();
    }
    variants.push_back(std::move(variant));
  }
  return variants;
}

}  // namespace outrider::plan
