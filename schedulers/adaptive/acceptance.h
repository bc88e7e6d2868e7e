// What a request will accept, learned from its own drafts and from those of others.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "outrider/draft.h"
#include "outrider/scheduler.h"

namespace outrider::adaptive {

// The chances that a token is accepted, given that those before it were, among which beliefs
// choose.
inline constexpr std::array<float, 12> kRates = {0.02F, 0.1F, 0.2F, 0.3F,  0.4F,  0.5F,
                                                 0.6F,  0.7F, 0.8F, 0.88F, 0.94F, 0.98F};
using RateWeights = std::array<float, kRates.size()>;

// A correction to log-odds that is learned from outcomes, ever more slowly down to a floor.
struct OddsShift {
  float shift = 0;
  float information = 0;
};

// One request's part. AcceptanceModel keeps it.
struct RequestAcceptance {
  int temperature_class = 0;
  // How well each rate explains its drafts. Kept apart from the prior, which goes on learning.
  RateWeights likelihood;
  // How often it gets a draft when it asks for one.
  float offer_rate = 1;
  OddsShift odds;
};

class AcceptanceModel {
 public:
  AcceptanceModel();

  RequestAcceptance Begin(const Request& request) const;

  // Before drafting: out[i] becomes the chance that a draft is accepted to depth i + 1. Returns the
  // standard deviation of the rate behind them.
  float Reach(const RequestAcceptance& request, std::span<float> out) const;
  // The share of recent guesses that were accepted at its temperature.
  float PeersRate(const RequestAcceptance& request) const;
  // After drafting: out[i] becomes the chance that node i is accepted.
  void Chances(const RequestAcceptance& request, int proposer, const Draft& draft,
               std::span<float> out);

  // A step asked for a draft. `draft` is all that was proposed, or null.
  void Learn(RequestAcceptance& request, const RequestReport& report, const Draft* draft);
  // The text moves on, and may turn more or less predictable.
  void Age(RequestAcceptance& request, int tokens) const;

 private:
  struct Population {
    // Recent requests' beliefs, added up.
    RateWeights counts = {};
    RateWeights prior = {};
    float offer_rate = 1;
    bool has_asked = false;
    // Of recent guesses.
    float hits = 0;
    float misses = 0;
  };
  static constexpr int kConfidenceBins = 10;
  using Bins = std::array<OddsShift, kConfidenceBins>;

  RateWeights Belief(const RequestAcceptance& request) const;
  void LearnRate(RequestAcceptance& request, float hits, float misses);
  void SetPrior(Population& population, const RateWeights& fallback) const;
  OddsShift& BinOf(const RequestAcceptance& request, int proposer, float stated);
  // The chance of a node, given its parent.
  float Conditional(const RequestAcceptance& request, int proposer, const Draft& draft, int node);

  RateWeights first_prior_;
  // For a temperature that has had few drafts: half what others found, and half hope.
  RateWeights untried_prior_;
  Population all_;
  std::vector<Population> by_temperature_;
  // For each proposer, greedy and then sampled.
  std::vector<Bins> calibration_;
};

}  // namespace outrider::adaptive
