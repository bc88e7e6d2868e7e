#include "server/cli/speculation_flags.h"

#include <fmt/format.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "outrider/error.h"

namespace outrider {
namespace {

namespace json = boost::json;
using google::protobuf::Any;

struct ProposerType {
  std::string_view url;
  std::string_view description;
};

constexpr ProposerType kNgram{"type.googleapis.com/outrider.ngram.NgramConfig",
                              "n-gram speculation (--speculative-model '[ngram]')"};
constexpr ProposerType kDraftModel{"type.googleapis.com/outrider.draft_model.DraftModelConfig",
                                   "a draft model (--speculative-model NAME)"};

// A key that sets one option of one proposer.
struct OptionKey {
  std::string_view name;
  const ProposerType* proposer;
  void (*apply)(const FlagValue& value, json::object& options);
};

json::object& DraftModelOf(json::object& options) {
  json::value& model = options["model"];
  return model.is_object() ? model.get_object() : model.emplace_object();
}

constexpr OptionKey kOptionKeys[] = {
    {"prompt_lookup_max", &kNgram, [](auto& v, auto& o) { o["max_length"] = v.Int(1); }},
    {"prompt_lookup_min", &kNgram, [](auto& v, auto& o) { o["min_length"] = v.Int(1); }},
    {"revision", &kDraftModel, [](auto& v, auto& o) { DraftModelOf(o)["revision"] = v.Text(); }},
    {"max_model_len", &kDraftModel, [](auto& v, auto& o) { o["max_model_len"] = v.Int(1); }},
    {"draft_sample_method", &kDraftModel,
     [](const FlagValue& v, auto& o) {
       o["sampling"] = v.Choice<const char*>({{"probabilistic", "INDEPENDENT"}});
     }},
};

void RequireKnownKey(const std::string& key, const FlagValue& value) {
  std::vector<std::string_view> known = {"method",
                                         "model",
                                         "num_speculative_tokens",
                                         "rejection_sample_method",
                                         "synthetic_acceptance_rates",
                                         "synthetic_acceptance_length"};
  for (const OptionKey& option : kOptionKeys) known.push_back(option.name);
  if (std::ranges::find(known, key) != known.end()) return;
  throw Error(fmt::format("{} does not support the key '{}': it takes {}", value.source, key,
                          fmt::join(known, ", ")));
}

// Options go through JSON because only the plugins, not this program, link their messages.
Any PackOptions(const json::object& options) {
  Any packed;
  const auto status =
      google::protobuf::util::JsonStringToMessage(json::serialize(options), &packed);
  if (!status.ok()) throw Error("cannot set a plugin's options: " + status.ToString());
  return packed;
}

json::object UnpackOptions(const Any& packed) {
  google::protobuf::util::JsonPrintOptions format;
  format.preserve_proto_field_names = true;
  std::string text;
  const auto status = google::protobuf::util::MessageToJsonString(packed, &text, format);
  if (!status.ok()) throw Error("cannot read a proposer's options: " + status.ToString());
  return json::parse(text).as_object();
}

// Returns whether there is a proposer of that type.
template <typename Edit>
bool EditProposers(Config& config, const ProposerType& type, const Edit& edit) {
  bool found = false;
  for (Any& proposer : *config.mutable_proposers()) {
    if (proposer.type_url() != type.url) continue;
    json::object options = UnpackOptions(proposer);
    edit(options);
    proposer = PackOptions(options);
    found = true;
  }
  return found;
}

bool NamesNgram(const FlagValue& model) {
  return model.Text() == "[ngram]" || model.Text() == "ngram";
}

const ProposerType* ChooseType(const FlagValue* method, const FlagValue* model) {
  if (method == nullptr) return NamesNgram(*model) ? &kNgram : &kDraftModel;
  const auto* type = method->Choice<const ProposerType*>(
      {{"ngram", &kNgram}, {"ngram_gpu", &kNgram}, {"draft_model", &kDraftModel}});
  if (model == nullptr && type == &kDraftModel) throw Error(method->source + " needs a model");
  if (model != nullptr && NamesNgram(*model) != (type == &kNgram)) {
    throw Error(fmt::format("{} is {}, which does not fit the model '{}'", method->source,
                            method->Text(), model->Text()));
  }
  return type;
}

}  // namespace

void SpeculationFlags::Set(const std::string& key, FlagValue value) {
  if (const FlagValue* earlier = Find(key)) {
    throw Error(fmt::format("{} and {} set the same thing", earlier->source, value.source));
  }
  values_.emplace(key, std::move(value));
}

void SpeculationFlags::SetFromJson(const FlagValue& value) {
  boost::system::error_code error;
  const json::value parsed = json::parse(value.Text(), error);
  if (!parsed.is_object()) value.Refuse("a JSON object");
  json::object object = parsed.get_object();
  // vLLM's rule: a lone bound serves as both.
  json::value longest = object["prompt_lookup_max"];
  json::value shortest = object["prompt_lookup_min"];
  if (longest.is_null()) object["prompt_lookup_max"] = shortest;
  if (shortest.is_null()) object["prompt_lookup_min"] = longest;

  for (const auto& member : object) {
    if (member.value().is_null()) continue;
    const std::string key(member.key());
    RequireKnownKey(key, value);
    const json::string* text = member.value().if_string();
    Set(key, {.source = fmt::format("{} in {}", key, value.source),
              .words = {text != nullptr ? std::string(*text) : json::serialize(member.value())}});
  }
}

void SpeculationFlags::ApplyTo(Config& config) const {
  ChooseProposer(config);
  ChooseVerifier(config);
  for (const OptionKey& key : kOptionKeys) {
    const FlagValue* value = Find(std::string(key.name));
    if (value == nullptr) continue;
    if (!EditProposers(config, *key.proposer, [&](auto& options) { key.apply(*value, options); })) {
      throw Error(fmt::format("{} needs {}", value->source, key.proposer->description));
    }
  }
  if (const FlagValue* tokens = Find("num_speculative_tokens")) {
    if (config.proposers().empty()) throw Error(tokens->source + " needs --speculative-model");
    config.mutable_engine()->set_num_speculative_tokens(tokens->Int(1));
  }
  if (share_load_format_ || Find("model") != nullptr) {
    const std::string format = ModelConfig::LoadFormat_Name(config.model().load_format());
    EditProposers(config, kDraftModel,
                  [&](json::object& options) { DraftModelOf(options)["load_format"] = format; });
  }
}

const FlagValue* SpeculationFlags::Find(const std::string& key) const {
  const auto found = values_.find(key);
  return found == values_.end() ? nullptr : &found->second;
}

void SpeculationFlags::ChooseProposer(Config& config) const {
  const FlagValue* method = Find("method");
  const FlagValue* model = Find("model");
  if (method == nullptr && model == nullptr) return;
  const ProposerType* type = ChooseType(method, model);
  json::object options{{"@type", type->url}};
  if (type == &kDraftModel) DraftModelOf(options)["path"] = model->Text();
  config.clear_proposers();
  *config.add_proposers() = PackOptions(options);
}

void SpeculationFlags::ChooseVerifier(Config& config) const {
  const FlagValue* method = Find("rejection_sample_method");
  const FlagValue* rates = Find("synthetic_acceptance_rates");
  const FlagValue* length = Find("synthetic_acceptance_length");
  if (method == nullptr || !method->Choice<bool>({{"standard", false}, {"synthetic", true}})) {
    if (const FlagValue* stray = rates != nullptr ? rates : length) {
      throw Error(stray->source + " needs the rejection_sample_method 'synthetic'");
    }
    if (method != nullptr) config.clear_verifier();
    return;
  }
  if ((rates == nullptr) == (length == nullptr)) {
    throw Error(method->source +
                " needs either synthetic_acceptance_rates or synthetic_acceptance_length");
  }
  json::object acceptance;
  if (length != nullptr) {
    acceptance["length"] = length->Real();
  } else {
    boost::system::error_code error;
    const json::array* list = (acceptance["rates"] = json::parse(rates->Text(), error)).if_array();
    if (list == nullptr || !std::ranges::all_of(*list, &json::value::is_number))
      rates->Refuse("a list of numbers");
  }
  *config.mutable_verifier() =
      PackOptions({{"@type", "type.googleapis.com/outrider.synthetic.SyntheticConfig"},
                   {"acceptance", acceptance}});
}

}  // namespace outrider
