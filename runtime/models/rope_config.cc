#include "runtime/models/rope_config.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/parse.hpp>
#include <cmath>
#include <numbers>

namespace outrider::models {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kSmallestFactor = 1e-6;
constexpr double kLargestFactor = 1e6;

double ReadFactor(const JsonField& field, std::optional<double> fallback = {}) {
  return field.Number(kSmallestFactor, kLargestFactor, fallback);
}

// Each step rounds to float32, as it did when the model was trained: a long context magnifies the
// last bit of a frequency.
std::vector<float> BaseFrequencies(double theta, int width) {
  std::vector<float> frequencies;
  for (int i = 0; i < width; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(width);
    frequencies.push_back(1 / std::pow(static_cast<float>(theta), exponent));
  }
  return frequencies;
}

// Moves a frequency toward frequency / factor: not at all for a share of 0, and fully for 1.
float Slow(float frequency, double factor, double share) {
  return static_cast<float>(
      std::lerp(static_cast<double>(frequency), frequency / factor, std::clamp(share, 0.0, 1.0)));
}

void ApplyLlama3(const JsonField& parameters, double trained_context, Rope& rope) {
  const double factor = ReadFactor(parameters["factor"]);
  const double low = ReadFactor(parameters["low_freq_factor"]);
  const double high = ReadFactor(parameters["high_freq_factor"]);
  if (high <= low) parameters["high_freq_factor"].FailExpecting("above low_freq_factor");
  for (float& frequency : rope.frequencies) {
    const double turns = trained_context * frequency / kTurn;
    frequency = Slow(frequency, factor, (high - turns) / (high - low));
  }
}

double YarnScale(const JsonField& parameters, double factor) {
  const auto scale = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
  };
  const double above = parameters["mscale"].Number(0, kLargestFactor, 0);
  const double below = parameters["mscale_all_dim"].Number(0, kLargestFactor, 0);
  return ReadFactor(parameters["attention_factor"],
                    above > 0 && below > 0 ? scale(above) / scale(below) : scale(1));
}

void ApplyYarn(const JsonField& parameters, double theta, double trained_context, double factor,
               Rope& rope) {
  const auto pairs = static_cast<double>(rope.frequencies.size());
  // The pair that makes this many turns within the trained context.
  const auto pair_with = [&](double turns) {
    return pairs * std::log(trained_context / (turns * kTurn)) / std::log(theta);
  };
  const double fast = ReadFactor(parameters["beta_fast"], 32);
  const double slow = ReadFactor(parameters["beta_slow"], 1);
  if (fast < slow) parameters["beta_fast"].FailExpecting("at least beta_slow");
  const bool truncate = parameters["truncate"].Boolean(true);
  const double first = std::max(truncate ? std::floor(pair_with(fast)) : pair_with(fast), 0.0);
  const double last =
      std::min(truncate ? std::ceil(pair_with(slow)) : pair_with(slow), 2 * pairs - 1);
  const double width = last == first ? 0.001 : last - first;
  for (size_t i = 0; i < rope.frequencies.size(); ++i) {
    rope.frequencies[i] =
        Slow(rope.frequencies[i], factor, (static_cast<double>(i) - first) / width);
  }
  rope.scale = static_cast<float>(YarnScale(parameters, factor));
}

// Pairs span the whole head, and only the first `share` of them turn.
void ApplyProportional(double share, double factor, Rope& rope) {
  const auto turning = static_cast<size_t>(share * static_cast<double>(rope.frequencies.size()));
  for (size_t i = 0; i < rope.frequencies.size(); ++i)
    rope.frequencies[i] = i < turning ? Slow(rope.frequencies[i], factor, 1) : 0;
}

// The part of rope_scaling or rope_parameters that is for these layers. One that names no type of
// layer is for those with full attention.
JsonField PartFor(const JsonField& section, std::optional<LayerType> layer_type) {
  const JsonField full = section["full_attention"];
  const JsonField sliding = section["sliding_attention"];
  if (!full.IsSet() && !sliding.IsSet())
    return layer_type == LayerType::kSliding ? sliding : section;
  if (!layer_type) section.Fail("differs by layer type, which this architecture does not");
  return layer_type == LayerType::kSliding ? sliding : full;
}

// How many of a head's first elements turn.
int RotatedWidth(const JsonField& share, const RopeQuery& query) {
  const double value = share.Number(0, 1, query.usual_share.value_or(1));
  if (!query.usual_share && value != 1) {
    share.FailExpecting("1, since this architecture rotates whole heads");
  }
  const auto width = static_cast<int>(query.head_dim * value);
  if (width == 0 || width % 2 != 0) {
    share.Fail(fmt::format("rotates {} of a head's {} elements, which are no whole pairs", width,
                           query.head_dim));
  }
  return width;
}

}  // namespace

RopeConfig ReadRopeConfig(const JsonField& config, const RopeQuery& query) {
  const auto& [head_dim, positions, usual_theta, layer_type, usual_share, usual_parameters] = query;
  const boost::json::value usual = boost::json::parse(usual_parameters);
  // A rope_scaling that says anything wins, so that one added by hand to a newer file takes effect.
  const JsonField older = PartFor(config["rope_scaling"], layer_type);
  const JsonField newer = PartFor(config["rope_parameters"], layer_type);
  const JsonField parameters = older.IsSet() && !older.Keys().empty()
                                   ? older
                                   : newer.Or(JsonField(usual, "the default rope_parameters"));
  const JsonField type_field = parameters["rope_type"].Or(parameters["type"]);
  const std::string_view type = type_field.String("default");
  constexpr std::string_view kShare = "partial_rotary_factor";
  const JsonField share = parameters[kShare].Or(config[kShare]).Or(newer[kShare]);
  const int width = type == "proportional" ? head_dim : RotatedWidth(share, query);
  const double theta =
      parameters["rope_theta"]
          .Or(config[layer_type == LayerType::kSliding ? "rope_local_base_freq" : "rope_theta"])
          .Or(newer["rope_theta"])
          .Number(2, 1e15, usual_theta);
  const auto trained_context =
      static_cast<double>(config["original_max_position_embeddings"]
                              .Or(parameters["original_max_position_embeddings"])
                              .Integer(1, kLongestContext, positions));

  Rope rope{.frequencies = BaseFrequencies(theta, width)};
  double stretched_context = 0;
  if (type == "linear") {
    const double factor = ReadFactor(parameters["factor"]);
    for (float& frequency : rope.frequencies) frequency = Slow(frequency, factor, 1);
    stretched_context = positions * factor;
  } else if (type == "llama3") {
    ApplyLlama3(parameters, trained_context, rope);
  } else if (type == "yarn") {
    const JsonField given = parameters["factor"];
    const double factor =
        given.IsAbsent() ? ReadFactor(given) : ReadFactor(given, positions / trained_context);
    ApplyYarn(parameters, theta, trained_context, factor, rope);
    stretched_context = trained_context * factor;
  } else if (type == "proportional") {
    ApplyProportional(share.Number(0, 1, 1), ReadFactor(parameters["factor"], 1), rope);
  } else if (type != "default") {
    type_field.FailExpecting(
        "a supported RoPE type (default, linear, llama3, yarn or proportional)");
  } else if (!type_field.IsSet() && parameters["factor"].IsSet()) {
    parameters.Fail("has a factor but no rope_type");
  }
  const double context = std::clamp<double>(stretched_context, positions, kLongestContext);
  return {.rope = std::move(rope), .context = static_cast<int>(std::lround(context))};
}

}  // namespace outrider::models
