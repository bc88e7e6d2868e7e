#include "server/text/generation_config.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <limits>
#include <tuple>

namespace outrider {
namespace {

// transformers' settings that vLLM lacks too, each with the number that turns it off.
constexpr std::pair<const char*, double> kAbsentDecodingKeys[] = {
    {"num_beams", 1},
    {"penalty_alpha", 0},
    {"dola_layers", 0},
    {"guidance_scale", 1},
    {"typical_p", 1},
    {"top_h", 0},
    {"epsilon_cutoff", 0},
    {"eta_cutoff", 0},
    {"no_repeat_ngram_size", 0},
    {"encoder_no_repeat_ngram_size", 0},
    {"encoder_repetition_penalty", 1},
    {"exponential_decay_length_penalty", 0},
    {"min_length", 0},
    {"sequence_bias", 0},
    {"begin_suppress_tokens", 0},
    {"forced_bos_token_id", -1},
    {"forced_eos_token_id", -1},
    {"force_words_ids", 0},
    {"token_healing", 0},
    {"watermarking_config", 0},
};

bool TurnsOn(const JsonField& field, double off) {
  if (!field.IsSet()) return false;
  const boost::json::value& value = *field.Value();
  if (value.is_number()) return value.to_number<double>() != off;
  return value != false && value != boost::json::array();
}

int ReadCountFrom(const JsonField& field, int least) {
  return static_cast<int>(field.Integer(least, std::numeric_limits<int>::max()));
}

void ReadNumbers(const JsonField& file, SamplingDefaults& defaults) {
  using Defaults = SamplingDefaults;
  for (const auto& [key, set] : {std::pair{"temperature", &Defaults::set_temperature},
                                 {"top_p", &Defaults::set_top_p},
                                 {"min_p", &Defaults::set_min_p},
                                 {"repetition_penalty", &Defaults::set_repetition_penalty},
                                 {"presence_penalty", &Defaults::set_presence_penalty},
                                 {"frequency_penalty", &Defaults::set_frequency_penalty}}) {
    if (file[key].IsSet()) (defaults.*set)(file[key].Number(-100, 100));
  }
  for (const auto& [key, set, least] : {std::tuple{"top_k", &Defaults::set_top_k, -1},
                                        {"max_new_tokens", &Defaults::set_max_new_tokens, 1},
                                        {"min_new_tokens", &Defaults::set_min_new_tokens, 0}}) {
    if (file[key].IsSet()) (defaults.*set)(ReadCountFrom(file[key], least));
  }
}

}  // namespace

SamplingDefaults ReadGenerationConfig(const JsonField& file) {
  SamplingDefaults defaults;
  ReadNumbers(file, defaults);
  if (const JsonField skip = file["skip_special_tokens"]; skip.IsSet()) {
    defaults.set_skip_special_tokens(skip.Boolean(true));
  }
  const JsonField stops = file["stop_strings"];
  for (const JsonField& stop : stops.IsString() ? std::vector{stops} : stops.ItemsIfSet()) {
    defaults.add_stop_strings(std::string(stop.String()));
  }
  for (const JsonField& token : file["suppress_tokens"].ItemsIfSet()) {
    defaults.add_suppress_tokens(ReadCountFrom(token, 0));
  }

  std::vector<std::string_view> absent;
  bool bans_phrases = false;
  for (const JsonField& word : file["bad_words_ids"].ItemsIfSet()) {
    if (word.Array().size() == 1) defaults.add_suppress_tokens(ReadCountFrom(word.At(0), 0));
    bans_phrases |= word.Array().size() > 1;
  }
  if (bans_phrases) absent.emplace_back("bad_words_ids of several tokens");
  for (const auto& [key, off] : kAbsentDecodingKeys) {
    if (TurnsOn(file[key], off)) absent.emplace_back(key);
  }
  if (!absent.empty()) {
    spdlog::warn("The generation config asks for {}, which Outrider does not apply",
                 fmt::join(absent, ", "));
  }
  return defaults;
}

}  // namespace outrider
