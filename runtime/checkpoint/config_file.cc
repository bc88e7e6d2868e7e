#include "runtime/checkpoint/config_file.h"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "outrider/error.h"
#include "runtime/checkpoint/json_file.h"

namespace outrider {
namespace {

// Two names for one setting, from transformers 5 and 4.
constexpr const char* kRopeSections[] = {"rope_parameters", "rope_scaling"};

boost::json::object ParseOverrides(std::string_view text) {
  if (text.empty()) return {};
  boost::json::error_code error;
  boost::json::value overrides = boost::json::parse(text, error);
  if (!overrides.is_object()) throw Error("hf_overrides must be a JSON object");
  return std::move(overrides.get_object());
}

// The base moves to the top level, where a new scaling keeps it and a new base replaces it.
void MakeWayForRope(const boost::json::object& overrides, boost::json::object& config) {
  const bool rescales = overrides.contains("rope_scaling") || overrides.contains("rope_parameters");
  if (!rescales && !overrides.contains("rope_theta")) return;
  for (const char* key : kRopeSections) {
    boost::json::value* section = config.if_contains(key);
    if (section == nullptr || !section->is_object()) continue;
    const boost::json::value theta = section->get_object()["rope_theta"];
    section->get_object().erase("rope_theta");
    if (!theta.is_null()) config["rope_theta"] = theta;
  }
  if (!rescales) return;
  for (const char* key : kRopeSections) config.erase(key);
}

// transformers saves the type of every layer, also where they follow from other keys.
void ShortenLayerTypes(const boost::json::object& overrides, boost::json::object& config) {
  const boost::json::value* count = overrides.if_contains("num_hidden_layers");
  boost::json::value* types = config.if_contains("layer_types");
  if (count == nullptr || types == nullptr || !types->is_array()) return;
  boost::json::error_code error;
  const auto layers = count->to_number<size_t>(error);
  if (!error && layers < types->get_array().size()) types->get_array().resize(layers);
}

boost::json::object WithOverrides(boost::json::object config,
                                  const boost::json::object& overrides) {
  MakeWayForRope(overrides, config);
  ShortenLayerTypes(overrides, config);
  if (overrides.contains("torch_dtype")) config.erase("dtype");
  for (const auto& member : overrides) config[member.key()] = member.value();
  return config;
}

}  // namespace

ConfigFile::ConfigFile(const std::filesystem::path& folder, std::string_view overrides)
    : document_(WithOverrides(ReadJsonObject(folder / "config.json"), ParseOverrides(overrides))),
      root_(document_,
            folder / (overrides.empty() ? "config.json" : "config.json with hf_overrides")) {}

std::string RopeOverrides(std::string_view overrides) {
  boost::json::object rope;
  for (const auto& member : ParseOverrides(overrides)) {
    if (member.key().starts_with("rope_") || member.key() == "original_max_position_embeddings") {
      rope[member.key()] = member.value();
    }
  }
  return rope.empty() ? "" : boost::json::serialize(rope);
}

}  // namespace outrider
