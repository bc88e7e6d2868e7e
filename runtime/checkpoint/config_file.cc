#include "runtime/checkpoint/config_file.h"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "outrider/error.h"
#include "runtime/checkpoint/json_file.h"

namespace outrider {
namespace {

// Two names for one setting, from transformers 5 and 4.
constexpr const char* kRopeSections[] = {"rope_parameters", "rope_scaling"};
constexpr const char* kLocalRopeBase = "rope_local_base_freq";
constexpr const char* kRotatedShare = "partial_rotary_factor";

boost::json::object ParseOverrides(std::string_view text) {
  if (text.empty()) return {};
  boost::json::error_code error;
  boost::json::value overrides = boost::json::parse(text, error);
  if (!overrides.is_object()) throw Error("hf_overrides must be a JSON object");
  return std::move(overrides.get_object());
}

void MoveRopeBase(boost::json::value* section, const char* key, boost::json::object& bases) {
  if (section == nullptr || !section->is_object()) return;
  const boost::json::value theta = section->get_object()["rope_theta"];
  section->get_object().erase("rope_theta");
  if (!theta.is_null()) bases[key] = theta;
}

// The bases and the rotated share move to the top level, where a new scaling keeps them and a new
// base replaces one.
void MakeWayForRope(const boost::json::object& overrides, boost::json::object& config) {
  const bool rescales = overrides.contains("rope_scaling") || overrides.contains("rope_parameters");
  if (!rescales && !overrides.contains("rope_theta") && !overrides.contains(kLocalRopeBase)) return;
  boost::json::object bases;
  for (const char* key : kRopeSections) {
    boost::json::value* section = config.if_contains(key);
    if (section == nullptr || !section->is_object()) continue;
    if (const auto* share = section->get_object().if_contains(kRotatedShare)) {
      bases[kRotatedShare] = *share;
    }
    MoveRopeBase(section, "rope_theta", bases);
    MoveRopeBase(section->get_object().if_contains("full_attention"), "rope_theta", bases);
    MoveRopeBase(section->get_object().if_contains("sliding_attention"), kLocalRopeBase, bases);
  }
  for (const auto& base : bases) config[base.key()] = base.value();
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

void Replace(const boost::json::object& overrides, boost::json::object& config) {
  MakeWayForRope(overrides, config);
  ShortenLayerTypes(overrides, config);
  if (overrides.contains("torch_dtype")) config.erase("dtype");
  for (const auto& member : overrides) config[member.key()] = member.value();
}

// The overrides as the language model gets them, whose name is its own.
boost::json::object TextOverrides(boost::json::object overrides) {
  const boost::json::value own = overrides["text_config"];
  for (const char* key : {"text_config", "architectures", "model_type"}) overrides.erase(key);
  if (own.is_null()) return overrides;
  if (!own.is_object()) throw Error("hf_overrides: text_config must be a JSON object");
  for (const auto& member : own.get_object()) overrides[member.key()] = member.value();
  return overrides;
}

boost::json::object WithOverrides(boost::json::object config, boost::json::object overrides) {
  if (boost::json::value* text = config.if_contains("text_config"); text && text->is_object()) {
    Replace(TextOverrides(overrides), text->get_object());
    overrides.erase("text_config");
  }
  Replace(overrides, config);
  return config;
}

}  // namespace

ConfigFile::ConfigFile(const std::filesystem::path& folder, std::string_view overrides)
    : document_(WithOverrides(ReadJsonObject(folder / "config.json"), ParseOverrides(overrides))),
      root_(document_,
            folder / (overrides.empty() ? "config.json" : "config.json with hf_overrides")) {}

std::vector<JsonField> ConfigFile::Sections() const {
  const JsonField text = root_["text_config"];
  return text.IsObject() ? std::vector{root_, text} : std::vector{root_};
}

std::string RopeOverrides(std::string_view overrides) {
  boost::json::object rope;
  for (const auto& member : TextOverrides(ParseOverrides(overrides))) {
    if (member.key().starts_with("rope_") || member.key() == "original_max_position_embeddings") {
      rope[member.key()] = member.value();
    }
  }
  return rope.empty() ? "" : boost::json::serialize(rope);
}

}  // namespace outrider
