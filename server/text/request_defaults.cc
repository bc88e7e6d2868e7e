#include "server/text/request_defaults.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/json/parse.hpp>
#include <set>

#include "core/engine/request_validation.h"
#include "outrider/config.pb.h"
#include "runtime/checkpoint/config_file.h"
#include "runtime/checkpoint/files.h"
#include "runtime/checkpoint/json_file.h"
#include "server/text/generation_config.h"

namespace outrider {
namespace {

void ApplySampling(const SamplingDefaults& given, SamplingSettings& sampling) {
  const auto set = [](bool has, double value, float& setting) {
    if (has) setting = static_cast<float>(value);
  };
  set(given.has_temperature(), given.temperature(), sampling.temperature);
  set(given.has_top_p(), given.top_p(), sampling.top_p);
  set(given.has_min_p(), given.min_p(), sampling.min_p);
  set(given.has_repetition_penalty(), given.repetition_penalty(), sampling.repetition_penalty);
  set(given.has_presence_penalty(), given.presence_penalty(), sampling.presence_penalty);
  set(given.has_frequency_penalty(), given.frequency_penalty(), sampling.frequency_penalty);
  if (given.has_top_k()) sampling.top_k = given.top_k() == -1 ? 0 : given.top_k();
  ValidateSampling(sampling);
}

int AtLeast(const char* key, int value, int least) {
  if (value >= least) return value;
  throw Error(fmt::format("{} must be at least {}, not {}", key, least, value));
}

std::vector<TokenBias> Suppressions(const SamplingDefaults& given, int vocabulary) {
  std::vector<TokenBias> biases;
  for (const int token : std::set(given.suppress_tokens().begin(), given.suppress_tokens().end())) {
    if (AtLeast("suppress_tokens", token, 0) < vocabulary) biases.push_back({token, -100});
  }
  if (std::ssize(biases) > kMaxTokenBiases) {
    throw Error(fmt::format("suppress_tokens may have at most {} tokens", kMaxTokenBiases));
  }
  return biases;
}

void ApplyDefaults(const SamplingDefaults& given, const std::string& source, int vocabulary,
                   RequestDefaults& defaults) try {
  ApplySampling(given, defaults.sampling);
  if (given.has_max_new_tokens()) {
    defaults.max_tokens = AtLeast("max_new_tokens", given.max_new_tokens(), 1);
  }
  if (given.has_min_new_tokens()) {
    defaults.min_tokens = AtLeast("min_new_tokens", given.min_new_tokens(), 0);
  }
  if (given.has_skip_special_tokens()) defaults.skip_special_tokens = given.skip_special_tokens();
  if (!given.suppress_tokens().empty()) defaults.logit_bias = Suppressions(given, vocabulary);
  const auto& stops = given.stop_strings();
  if (std::ranges::count(stops, "") > 0) throw Error("stop_strings must not be empty");
  if (!stops.empty()) {
    defaults.stop_strings = std::make_shared<std::vector<std::string>>(stops.begin(), stops.end());
  }
} catch (const Error& error) {
  throw Error(fmt::format("{}: {}", source, error.what()));
}

void ApplyGenerationFile(const ServerConfig& config, const std::filesystem::path& model_folder,
                         std::string_view overrides, int vocabulary, RequestDefaults& defaults) {
  const std::string& named = config.generation_config();
  if (named == "none") return;
  const std::filesystem::path file =
      (named.empty() ? model_folder : std::filesystem::path(named)) / "generation_config.json";
  if (!named.empty() || IsListed(file)) {
    const boost::json::value document = ReadJsonObject(file);
    ApplyDefaults(ReadGenerationConfig(JsonField(document, file)), file, vocabulary, defaults);
  } else if (const std::filesystem::path older = model_folder / "config.json"; IsListed(older)) {
    const ConfigFile model_config(model_folder, overrides);
    ApplyDefaults(ReadGenerationConfig(model_config.Root()), older, vocabulary, defaults);
  }
}

boost::json::object ReadTemplateVariables(const std::string& text) {
  if (text.empty()) return {};
  boost::system::error_code error;
  const boost::json::value variables = boost::json::parse(text, error);
  if (!variables.is_object()) throw Error("default_chat_template_kwargs must be a JSON object");
  return variables.get_object();
}

void Log(const RequestDefaults& defaults) {
  std::vector<std::string> changes;
  const auto note = [&](std::string_view name, auto value, auto usual) {
    if (value != usual) changes.push_back(fmt::format("{} {}", name, value));
  };
  const RequestDefaults usual;
  note("temperature", defaults.sampling.temperature, usual.sampling.temperature);
  note("top_p", defaults.sampling.top_p, usual.sampling.top_p);
  note("top_k", defaults.sampling.top_k, usual.sampling.top_k);
  note("min_p", defaults.sampling.min_p, usual.sampling.min_p);
  note("repetition_penalty", defaults.sampling.repetition_penalty,
       usual.sampling.repetition_penalty);
  note("presence_penalty", defaults.sampling.presence_penalty, usual.sampling.presence_penalty);
  note("frequency_penalty", defaults.sampling.frequency_penalty, usual.sampling.frequency_penalty);
  note("max_tokens", defaults.max_tokens, usual.max_tokens);
  note("min_tokens", defaults.min_tokens, usual.min_tokens);
  note("skip_special_tokens", defaults.skip_special_tokens, usual.skip_special_tokens);
  note("stop strings:", defaults.stop_strings ? defaults.stop_strings->size() : 0, size_t{0});
  note("suppressed tokens:", defaults.logit_bias.size(), size_t{0});
  if (!changes.empty()) spdlog::info("Requests default to {}", fmt::join(changes, ", "));
}

}  // namespace

RequestDefaults ReadRequestDefaults(const ServerConfig& config,
                                    const std::filesystem::path& model_folder,
                                    std::string_view overrides, int vocabulary) {
  RequestDefaults defaults = {
      .template_variables = ReadTemplateVariables(config.default_chat_template_kwargs()),
      .tokens_as_ids = config.return_tokens_as_token_ids(),
      .max_logprobs = config.has_max_logprobs() ? config.max_logprobs() : kMaxTopLogprobs,
      .forces_usage = config.force_include_usage(),
      .hides_unusable_tools = config.exclude_tools_when_tool_choice_none(),
      .takes_priority = config.scheduling_policy() == ServerConfig::PRIORITY,
      .takes_fixed_drafts = !config.forbid_fixed_drafts()};
  if (defaults.max_logprobs < 0 || defaults.max_logprobs > kMaxTopLogprobs) {
    throw Error(fmt::format("max_logprobs must be from 0 to {}, not {}", kMaxTopLogprobs,
                            defaults.max_logprobs));
  }
  ApplyGenerationFile(config, model_folder, overrides, vocabulary, defaults);
  ApplyDefaults(config.sampling_defaults(), "sampling_defaults", vocabulary, defaults);
  // As in vLLM, a limit that the operator has chosen binds every request.
  if (config.sampling_defaults().has_max_new_tokens() || !config.generation_config().empty()) {
    defaults.max_tokens_cap = defaults.max_tokens;
  }
  Log(defaults);
  return defaults;
}

}  // namespace outrider
