#include "server/setup/flags/speculation_flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "outrider/error.h"
#include "outrider/types.h"
#include "server/setup/flags/absent_features.h"
#include "server/setup/flags/draft_limits.h"
#include "server/setup/flags/kv_dtype.h"
#include "server/setup/flags/plugin_options.h"
#include "server/setup/flags/quantization_flags.h"

namespace outrider {
namespace {

using google::protobuf::Any;

constexpr std::string_view kNgram = "outrider.ngram.NgramConfig";
constexpr std::string_view kRejection = "outrider.rejection.RejectionConfig";
constexpr std::string_view kSynthetic = "outrider.synthetic.SyntheticConfig";
constexpr std::string_view kTypical = "outrider.typical.TypicalConfig";
constexpr std::string_view kAdaptive = "outrider.adaptive.AdaptiveConfig";
constexpr std::string_view kFcfs = "outrider.fcfs.FcfsConfig";
// Stands for every proposer whose option `model` is a ModelConfig.
constexpr std::string_view kAnyWithModel = "*";

// One of vLLM's names for a way to draft or to verify.
struct Method {
  std::string_view name;
  // The plugin's options. Empty if Outrider lacks the method.
  std::string_view type;
};

constexpr Method kDraftMethods[] = {
    {"ngram", kNgram},    {"ngram_gpu", kNgram}, {"draft_model", kDraftModel},
    {"eagle3", kEagle},   {"eagle", kEagle},     {"dflash", kDFlash},
    {"dflash2", kDFlash}, {"dspark", kDFlash},   {"dfly"},
    {"medusa"},           {"mlp_speculator"},    {"mtp", kMtp},
    {"suffix", kSuffix},  {"custom_class"},      {"extract_hidden_states"},
};
constexpr Method kAcceptanceMethods[] = {{"rejection_sampler", kRejection},
                                         {"typical_acceptance_sampler", kTypical}};
constexpr Method kRejectionMethods[] = {
    {"standard", kRejection}, {"synthetic", kSynthetic}, {"block"}, {"fly"}};

std::string ReadCount(const FlagValue& value) { return std::to_string(value.Int(1)); }
std::string ReadWhole(const FlagValue& value) { return std::to_string(value.Int(0)); }
std::string ReadSize(const FlagValue& value) { return std::to_string(value.Size()); }
std::string ReadText(const FlagValue& value) { return value.Text(); }
std::string ReadReal(const FlagValue& value) { return fmt::to_string(value.NonNegative()); }
std::string ReadKv(const FlagValue& value) {
  return EngineConfig::Precision_Name(ReadKvDtype(value));
}
std::string ReadSampling(const FlagValue& value) {
  return value.Choice<const char*>({{"greedy", "SHARED_NOISE"}, {"probabilistic", "INDEPENDENT"}});
}

// A key that sets one option of each proposer or verifier of some types.
struct OptionKey {
  std::string_view name;
  std::string_view field;
  std::string (*read)(const FlagValue& value);
  std::vector<std::string_view> types;
  // Those types, in a note.
  std::string_view users;
};

std::span<const OptionKey> OptionKeys() {
  static const std::vector<OptionKey> keys = {
      {"prompt_lookup_max", "max_length", ReadCount, {kNgram}, "n-gram speculation"},
      {"prompt_lookup_min", "min_length", ReadCount, {kNgram}, "n-gram speculation"},
      {"max_model_len",
       "max_model_len",
       ReadSize,
       {kNgram, kDraftModel, kEagle, kDFlash, kMtp, kSuffix},
       "speculation"},
      {"suffix_decoding_max_tree_depth", "max_depth", ReadCount, {kSuffix}, "the method suffix"},
      {"suffix_decoding_max_cached_requests",
       "max_cached_requests",
       ReadWhole,
       {kSuffix},
       "the method suffix"},
      {"suffix_decoding_max_spec_factor",
       "max_spec_factor",
       ReadReal,
       {kSuffix},
       "the method suffix"},
      {"suffix_decoding_min_token_prob",
       "min_token_prob",
       ReadReal,
       {kSuffix},
       "the method suffix"},
      {"warm_start_seconds", "warm_start_seconds", ReadReal, {kSuffix}, "the method suffix"},
      {"revision", "model.revision", ReadText, {kAnyWithModel}, "a draft model"},
      {"kv_cache_dtype", "model.kv_cache_dtype", ReadKv, {kAnyWithModel}, "a draft model"},
      {"draft_tensor_parallel_size",
       "model.tensor_parallel_size",
       ReadCount,
       {kDraftModel},
       "a draft model"},
      {"tree_nodes", "tree.nodes", ReadCount, {kEagle, kDFlash, kMtp, kSuffix}, "a named head"},
      {"tree_width", "tree.width", ReadCount, {kEagle, kDFlash, kMtp}, "a named head"},
      {"draft_vocab_size", "output_tokens", ReadCount, {kDFlash}, "a block drafter"},
      {"draft_sample_method", "sampling", ReadSampling, {kDraftModel}, "a draft model"},
      {"posterior_threshold", "posterior_threshold", ReadReal, {kTypical}, "typical acceptance"},
      {"posterior_alpha", "posterior_alpha", ReadReal, {kTypical}, "typical acceptance"},
  };
  return keys;
}

std::vector<std::string_view> WorkingKeys() {
  std::vector<std::string_view> keys = {"method",
                                        "model",
                                        "quantization",
                                        "draft_lm_head_quantization",
                                        "taps",
                                        "scheduler",
                                        "slowdown_margin",
                                        "num_speculative_tokens",
                                        "num_speculative_tokens_per_batch_size",
                                        "disable_by_batch_size",
                                        "acceptance_method",
                                        "rejection_sample_method",
                                        "synthetic_acceptance_rates",
                                        "synthetic_acceptance_length"};
  for (const OptionKey& key : OptionKeys()) keys.push_back(key.name);
  return keys;
}

// The proposers and the verifier that have one of these types.
std::vector<Any*> OptionsOf(Config& config, const std::vector<std::string_view>& types) {
  std::vector<Any*> found;
  for (const std::string_view type : types) {
    for (Any& proposer : *config.mutable_proposers()) {
      if (type == kAnyWithModel ? HasModelOption(proposer) : HasType(proposer, type))
        found.push_back(&proposer);
    }
    if (HasType(config.verifier(), type)) found.push_back(config.mutable_verifier());
  }
  return found;
}

// `supported` has any further names to suggest.
std::string_view TypeOfMethod(const FlagValue& value, std::span<const Method> methods,
                              std::vector<std::string_view> supported = {}) {
  // vLLM has a name of this form for each family of models.
  const std::string name = value.Text().ends_with("_mtp") ? "mtp" : value.Text();
  auto place = supported.begin();
  for (const Method& method : methods) {
    if (!method.type.empty()) place = supported.insert(place, method.name) + 1;
  }
  const auto found = std::ranges::find(methods, name, &Method::name);
  if (found == methods.end()) value.RefuseChoice(supported);
  if (found->type.empty()) {
    throw Error(fmt::format("{} is '{}', which is not supported: Outrider has {}", value.source,
                            value.Text(), ListChoices(supported)));
  }
  return found->type;
}

bool NamesNgram(const FlagValue& model) {
  return model.Text() == "[ngram]" || model.Text() == "ngram";
}

std::string_view ChooseProposerType(const FlagValue* method, const FlagValue* model) {
  // Another proposer may recognize the checkpoint, at start.
  if (method == nullptr) return NamesNgram(*model) ? kNgram : kDraftModel;
  const std::string_view type = TypeOfMethod(*method, kDraftMethods);
  if (model == nullptr && type != kNgram && type != kMtp && type != kSuffix)
    throw Error(method->source + " needs a model");
  if (model != nullptr && (NamesNgram(*model) != (type == kNgram) ||
                           (model->Text() == "suffix") != (type == kSuffix))) {
    throw Error(fmt::format("{} is {}, which does not fit the model '{}'", method->source,
                            method->Text(), model->Text()));
  }
  return type;
}

// For a head in the target's files that is to differ from the target in some setting.
void StartFromTarget(const ModelConfig& target, Any& options) {
  SetOption(options, "model.path", target.path());
  SetOption(options, "model.revision", target.revision());
  SetOption(options, "model.load_format", ModelConfig::LoadFormat_Name(target.load_format()));
  SetInnerOptions(options, "model.quantizer", target.quantizer());
}

}  // namespace

void SpeculationFlags::Set(const std::string& key, const FlagValue& value) {
  const FlagValue* earlier = Find(key);
  if (earlier != nullptr && earlier->from_file == value.from_file) {
    throw Error(fmt::format("{} and {} set the same thing", earlier->source, value.source));
  }
  values_[key] = value;
}

void SpeculationFlags::SetFromJson(const FlagValue& value) {
  const std::vector<std::string_view> working = WorkingKeys();
  for (const auto& [key, member] : value.Members()) {
    json_keys_[key] = member;
    if (std::ranges::find(working, key) == working.end()) continue;
    Set(key, member);
    // vLLM's rule: a lone bound serves as both.
    if (key == "prompt_lookup_max") SetDefault("prompt_lookup_min", member);
    if (key == "prompt_lookup_min") SetDefault("prompt_lookup_max", member);
  }
}

void SpeculationFlags::ApplyTo(Config& config, Notes& notes) {
  ChooseProposer(config);
  ChooseVerifier(config);
  ChooseScheduler(config, notes);
  SetSyntheticAcceptance(config);
  SetPluginOptions(config, notes);
  SetTaps(config, notes);
  SetDraftQuantizers(config, notes);
  SetDraftLengths(config, notes);
  if (config.disable_speculation() && !config.proposers().empty()) {
    notes.emplace_back("Speculation is off, so the proposers that are named go unused");
    config.clear_proposers();
  }
}

const FlagValue* SpeculationFlags::Find(const std::string& key) const {
  const auto found = values_.find(key);
  return found == values_.end() ? nullptr : &found->second;
}

// Empty if Outrider ships the method. Throws Error if no plugin claims it either.
std::string_view SpeculationFlags::PluginFor(const FlagValue& method) const {
  if (plugins_ == nullptr) return "";
  std::string_view plugin;
  std::vector<std::string_view> outside;
  for (const auto& [name, type] : plugins_->Methods()) {
    const Method* known = std::ranges::find(kDraftMethods, name, &Method::name);
    if (known == std::end(kDraftMethods) || known->type.empty()) {
      outside.push_back(name);
      if (name == method.Text()) plugin = type;
    } else if (known->type != type) {
      throw Error(fmt::format("{}: its method {} is already taken by {}",
                              plugins_->Entries().at(type).library.string(), name, known->type));
    }
  }
  if (plugin.empty()) TypeOfMethod(method, kDraftMethods, outside);
  return plugin;
}

void SpeculationFlags::RefuseAbsent(Notes& notes, Refusals& refusals) const {
  if (const FlagValue* method = Find("rejection_sample_method"))
    refusals.Try([&] { TypeOfMethod(*method, kRejectionMethods); });
  const FlagValue* method = Find("method");
  std::string_view plugin;
  // A method that Outrider lacks is the cause to name, and not one of the keys that go with it.
  if (method != nullptr && !refusals.Try([&] { plugin = PluginFor(*method); })) return;
  std::vector<std::string_view> working = WorkingKeys();
  if (!plugin.empty()) std::ranges::copy(OptionNames(plugin), std::back_inserter(working));
  for (const auto& key : json_keys_) {
    if (std::ranges::count(working, key.first) > 0) continue;
    refusals.Try([&] {
      AcceptKeyIfHarmless(key.first, key.second, working, AbsentSpeculationKeys(), notes);
    });
  }
}

void SpeculationFlags::ChoosePlugin(std::string_view type, Config& config) {
  config.clear_proposers();
  Any& options = *config.add_proposers() = MakeOptions(type);
  for (const std::string_view field : OptionNames(type)) {
    const std::string name(field);
    if (name == "method" || name == "model" || !json_keys_.contains(name)) continue;
    const FlagValue* flag = Find(name);
    SetOptionFromJson(options, name, flag ? *flag : json_keys_.at(name));
    // A key for the whole server keeps that meaning too. One for other proposers does not.
    if (name == "taps" || name == "quantization" || name == "draft_lm_head_quantization" ||
        std::ranges::count(OptionKeys(), name, &OptionKey::name) > 0) {
      values_.erase(name);
    }
  }
  const FlagValue* model = Find("model");
  if (model == nullptr) return;
  if (HasModelOption(options)) return SetOption(options, "model.path", model->Text());
  SetOptionFromJson(options, "model", *model);
}

void SpeculationFlags::ChooseProposer(Config& config) {
  const FlagValue* method = Find("method");
  const FlagValue* model = Find("model");
  if (method == nullptr && model == nullptr) return;
  if (const std::string_view plugin = method ? PluginFor(*method) : ""; !plugin.empty()) {
    return ChoosePlugin(plugin, config);
  }
  // The head may have been given in the target's place.
  if (model == nullptr && !OptionsOf(config, {kEagle}).empty()) {
    const std::string_view named = TypeOfMethod(*method, kDraftMethods);
    if (named == kEagle || named == kDFlash) return;
  }
  std::string_view type = ChooseProposerType(method, model);
  const bool has_head_keys = Find("tree_nodes") || Find("tree_width") || Find("taps");
  if (method == nullptr && type == kDraftModel && has_head_keys) type = kEagle;
  const bool has_block_keys = Find("draft_vocab_size") || Find("draft_lm_head_quantization");
  if (method == nullptr && type != kNgram && has_block_keys) type = kDFlash;
  config.clear_proposers();
  Any& options = *config.add_proposers() = MakeOptions(type);
  if (type == kMtp && (model == nullptr || model->Text() == config.model().path())) {
    if (Find("quantization") || Find("kv_cache_dtype") || Find("revision"))
      StartFromTarget(config.model(), options);
  } else if (type != kNgram && type != kSuffix) {
    SetOption(options, "model.path", model->Text());
  }
  for (const OptionKey& key : OptionKeys()) {
    const auto value = defaults_.find(std::string(key.name));
    if (value != defaults_.end() && std::ranges::count(key.types, type) > 0) {
      SetOption(options, key.field, key.read(value->second));
    }
  }
}

void SpeculationFlags::ChooseVerifier(Config& config) const {
  const FlagValue* older = Find("acceptance_method");
  const FlagValue* newer = Find("rejection_sample_method");
  if (older == nullptr && newer == nullptr) return;
  const std::string_view older_type = older ? TypeOfMethod(*older, kAcceptanceMethods) : "";
  const std::string_view newer_type = newer ? TypeOfMethod(*newer, kRejectionMethods) : "";
  if (older && newer && older->from_file == newer->from_file && older_type != newer_type) {
    throw Error(fmt::format("{} and {} choose different verifiers", older->source, newer->source));
  }
  const std::string_view type = !newer || (older && newer->from_file) ? older_type : newer_type;
  if (type == kRejection) {
    config.clear_verifier();
  } else if (!HasType(config.verifier(), type) || type == kSynthetic) {
    *config.mutable_verifier() = MakeOptions(type);
  }
}

void SpeculationFlags::ChooseScheduler(Config& config, Notes& notes) const {
  if (const FlagValue* name = Find("scheduler")) {
    const auto type = name->Choice<std::string_view>({{"adaptive", kAdaptive}, {"fcfs", kFcfs}});
    if (!HasType(config.scheduler(), type)) *config.mutable_scheduler() = MakeOptions(type);
  }
  const FlagValue* margin = Find("slowdown_margin");
  if (margin == nullptr) return;
  const std::string share = ReadReal(*margin);
  if (!config.has_scheduler()) *config.mutable_scheduler() = MakeOptions(kAdaptive);
  if (HasType(config.scheduler(), kAdaptive)) {
    SetOption(*config.mutable_scheduler(), "slowdown_margin", share);
  } else {
    NoteNoEffect(*margin, "it is for the adaptive scheduler, which is not in use", notes);
  }
}

void SpeculationFlags::SetSyntheticAcceptance(Config& config) const {
  const FlagValue* method = Find("rejection_sample_method");
  const FlagValue* rates = Find("synthetic_acceptance_rates");
  const FlagValue* length = Find("synthetic_acceptance_length");
  if (method == nullptr || !HasType(config.verifier(), kSynthetic)) {
    if (const FlagValue* stray = rates != nullptr ? rates : length) {
      throw Error(stray->source + " needs the rejection_sample_method 'synthetic'");
    }
    return;
  }
  if ((rates == nullptr) == (length == nullptr)) {
    throw Error(method->source +
                " needs either synthetic_acceptance_rates or synthetic_acceptance_length");
  }
  Any& options = *config.mutable_verifier();
  if (length != nullptr) return SetOption(options, "acceptance.length", ReadReal(*length));
  for (const FlagValue& rate : rates->Items("a list of numbers")) {
    SetOption(options, "acceptance.rates", ReadReal(rate));
  }
}

void SpeculationFlags::SetPluginOptions(Config& config, Notes& notes) const {
  for (const OptionKey& key : OptionKeys()) {
    const FlagValue* value = Find(std::string(key.name));
    if (value == nullptr) continue;
    const std::string text = key.read(*value);
    std::vector<Any*> users = OptionsOf(config, key.types);
    if (config.proposers().empty() && !config.disable_speculation() &&
        std::ranges::count(key.types, kSuffix) > 0) {
      if (!config.has_default_proposer()) *config.mutable_default_proposer() = MakeOptions(kSuffix);
      users.push_back(config.mutable_default_proposer());
    }
    for (Any* options : users) SetOption(*options, key.field, text);
    if (users.empty()) {
      NoteNoEffect(*value, fmt::format("it is for {}, which is not in use", key.users), notes);
    } else if (text == "SHARED_NOISE") {
      notes.push_back(value->source +
                      " is greedy: drafts are picked under the target's noise, as by default");
    }
  }
  if (!share_load_format_ && Find("model") == nullptr) return;
  for (Any* options : OptionsOf(config, {kAnyWithModel})) {
    if (HasType(*options, kMtp) && GetModelOption(*options).path().empty()) continue;
    SetOption(*options, "model.load_format", std::to_string(config.model().load_format()));
  }
}

void SpeculationFlags::SetTaps(Config& config, Notes& notes) const {
  const FlagValue* taps = Find("taps");
  if (taps == nullptr) return;
  const std::vector<Any*> heads = OptionsOf(config, {kEagle, kDFlash});
  if (heads.empty())
    NoteNoEffect(*taps, "it is for an EAGLE head or a block drafter, which is not in use", notes);
  for (Any* options : heads) {
    ClearOption(*options, "taps");
    for (const FlagValue& layer : taps->Items("a list of layers, such as [2, 16, 29]")) {
      SetOption(*options, "taps", std::to_string(layer.Int(0)));
    }
  }
}

void SpeculationFlags::SetDraftQuantizers(Config& config, Notes& notes) const {
  const auto set = [&](const char* key, std::string_view field,
                       const std::vector<std::string_view>& types, const char* user) {
    const FlagValue* method = Find(key);
    if (method == nullptr) return;
    const std::vector<Any*> drafts = OptionsOf(config, types);
    for (Any* options : drafts) {
      SetInnerOptions(*options, field, ChooseQuantizer(*method, GetInnerOptions(*options, field)));
    }
    if (ChooseQuantizer(*method).type_url().empty()) {
      // The first two may yet be recognized as the others.
      for (Any* options : OptionsOf(config, {kDraftModel, kEagle, kDFlash, kMtp}))
        SetOption(*options, "keep_precision", "true");
    }
    if (drafts.empty())
      NoteNoEffect(*method, fmt::format("it is for {}, which is not in use", user), notes);
  };
  set("quantization", "model.quantizer", {kAnyWithModel}, "a draft model");
  set("draft_lm_head_quantization", "output_quantizer", {kDFlash, kMtp},
      "a block drafter or a named multi-token head");
}

void SpeculationFlags::SetDraftLengths(Config& config, Notes& notes) const {
  if (const FlagValue* tokens = Find("num_speculative_tokens")) {
    if (config.disable_speculation()) {
      notes.push_back(tokens->source +
                      " bounds only drafts from predictions and grammars: speculation is off");
    }
    config.mutable_engine()->set_num_speculative_tokens(tokens->Int(1, kMaxDraftNodes - 1));
  }
  for (const auto& [key, set] :
       {std::pair{"num_speculative_tokens_per_batch_size", &SetDraftLimits},
        std::pair{"disable_by_batch_size", &StopDraftingFrom}}) {
    const FlagValue* value = Find(key);
    if (value == nullptr) continue;
    set(*value, *config.mutable_engine());
    if (config.disable_speculation()) NoteNoEffect(*value, "speculation is off", notes);
  }
}

}  // namespace outrider
