#include "server/text/request_defaults.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/json/parse.hpp>

#include "core/engine/request_validation.h"
#include "outrider/config.pb.h"
#include "runtime/checkpoint/json_field.h"
#include "runtime/checkpoint/json_file.h"

namespace outrider {
namespace {

constexpr int kMostInt = std::numeric_limits<int>::max();

void Validate(const SamplingSettings& sampling, const std::string& source) {
  try {
    ValidateSampling(sampling);
  } catch (const InvalidRequest& error) {
    throw Error(fmt::format("{}: {}", source, error.what()));
  }
}

// As vLLM does, it takes these six and disregards do_sample.
void ReadFile(const std::filesystem::path& file, RequestDefaults& defaults) {
  const boost::json::value document = ReadJsonObject(file);
  const JsonField root(document, file);
  SamplingSettings& sampling = defaults.sampling;
  for (const auto& [key, setting] : {std::pair{"temperature", &sampling.temperature},
                                     {"top_p", &sampling.top_p},
                                     {"min_p", &sampling.min_p},
                                     {"repetition_penalty", &sampling.repetition_penalty}}) {
    *setting = static_cast<float>(root[key].Number(0, 100, *setting));
  }
  sampling.top_k = std::max(0, static_cast<int>(root["top_k"].Integer(-1, kMostInt, 0)));
  defaults.max_tokens = static_cast<int>(root["max_new_tokens"].Integer(1, kMostInt, kMostInt));
  Validate(sampling, file.string());
}

void Override(const SamplingDefaults& given, RequestDefaults& defaults) {
  SamplingSettings& sampling = defaults.sampling;
  if (given.has_temperature()) sampling.temperature = static_cast<float>(given.temperature());
  if (given.has_top_p()) sampling.top_p = static_cast<float>(given.top_p());
  if (given.has_min_p()) sampling.min_p = static_cast<float>(given.min_p());
  if (given.has_top_k()) sampling.top_k = given.top_k() == -1 ? 0 : given.top_k();
  if (given.has_repetition_penalty()) {
    sampling.repetition_penalty = static_cast<float>(given.repetition_penalty());
  }
  Validate(sampling, "sampling_defaults");
  if (!given.has_max_new_tokens()) return;
  if (given.max_new_tokens() < 1) {
    throw Error(fmt::format("sampling_defaults: max_new_tokens must be at least 1, not {}",
                            given.max_new_tokens()));
  }
  defaults.max_tokens = defaults.max_tokens_cap = given.max_new_tokens();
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
  note("max_tokens", defaults.max_tokens, usual.max_tokens);
  if (!changes.empty()) spdlog::info("Requests default to {}", fmt::join(changes, ", "));
}

}  // namespace

RequestDefaults ReadRequestDefaults(const ServerConfig& config,
                                    const std::filesystem::path& model_folder) {
  RequestDefaults defaults = {
      .template_variables = ReadTemplateVariables(config.default_chat_template_kwargs()),
      .tokens_as_ids = config.return_tokens_as_token_ids()};
  const std::string& named = config.generation_config();
  const std::filesystem::path file =
      (named.empty() ? model_folder : std::filesystem::path(named)) / "generation_config.json";
  if (named.empty() ? std::filesystem::exists(file) : named != "none") ReadFile(file, defaults);
  Override(config.sampling_defaults(), defaults);
  Log(defaults);
  return defaults;
}

}  // namespace outrider
