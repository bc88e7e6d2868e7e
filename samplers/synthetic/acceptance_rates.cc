#include "acceptance_rates.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "outrider/error.h"

namespace outrider::synthetic {
namespace {

void Require(bool holds, const std::string& rule) {
  if (!holds) throw Error("synthetic acceptance: " + rule);
}

std::vector<float> RatesOf(const Acceptance& acceptance, int depth) {
  const bool has_rates = !acceptance.rates().empty();
  Require(acceptance.has_alpha() + has_rates + acceptance.has_length() == 1,
          "give exactly one of alpha, rates and length");
  Require(acceptance.alpha() >= 0 && acceptance.alpha() <= 1, "alpha must be from 0 to 1");
  Require(!has_rates || acceptance.rates_size() == depth,
          "rates must have one entry for each of the " + std::to_string(depth) + " draft tokens");
  Require(
      !acceptance.has_length() || (acceptance.length() >= 1 && acceptance.length() <= depth + 1),
      "length must be from 1 to " + std::to_string(depth + 1));

  std::vector<float> rates = {1};
  for (int level = 1; level <= depth; ++level) {
    float rate = rates.back() * acceptance.alpha();
    if (has_rates) rate = acceptance.rates(level - 1);
    if (acceptance.has_length()) rate = std::clamp(acceptance.length() - level, 0.0F, 1.0F);
    Require(rate >= 0 && rate <= rates.back(), "rates must be from 0 to 1, and never rise");
    rates.push_back(rate);
  }
  return rates;
}

}  // namespace

AcceptanceRates::AcceptanceRates(const SyntheticConfig& options, int depth) {
  for (const TemperatureBand& band : options.by_temperature()) {
    bands_.emplace_back(band.max_temperature(), RatesOf(band.acceptance(), depth));
  }
  bands_.emplace_back(INFINITY, RatesOf(options.acceptance(), depth));
}

std::vector<float> AcceptanceRates::Of(const Request& request) const {
  const auto& options = request.plugin_options;
  const auto takes = [&](const auto& band) { return request.sampling.temperature <= band.first; };
  std::vector<float> rates = std::ranges::find_if(bands_, takes)->second;
  if (const auto given = options.find("synthetic.alpha"); given != options.end()) {
    // It is a client's text, and an exception here would stop the engine.
    Acceptance own;
    own.set_alpha(std::fmin(std::fmax(std::strtof(given->second.c_str(), nullptr), 0.0F), 1.0F));
    rates = RatesOf(own, static_cast<int>(rates.size()) - 1);
  }
  // For drafts that go deeper than the usual limit.
  rates.resize(kMaxDraftNodes);
  return rates;
}

}  // namespace outrider::synthetic
