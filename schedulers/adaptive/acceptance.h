// What a request will accept of one proposer, learned from its own drafts and from those of others.
#pragma once

#include <array>
#include <map>
#include <span>

#include "outrider/draft.h"
#include "outrider/scheduler.h"

namespace outrider::adaptive {

// A request's rate is the chance that a token is accepted, given that those before it were. Beliefs
// choose among these.
inline constexpr std::array<float, 12> kRates = {0.02F, 0.1F, 0.2F, 0.3F,  0.4F,  0.5F,
                                                 0.6F,  0.7F, 0.8F, 0.88F, 0.94F, 0.98F};
using RateWeights = std::array<float, kRates.size()>;

// Requests at about one temperature.
struct Peers {
  // For each that cannot be drafted for. Few drafts then come, so they must count for more.
  void Age();

  // Recent beliefs, added up.
  RateWeights prior;
  float offer_rate = 1;
};

// One request's part. It must not outlive its AcceptanceModel.
struct RequestAcceptance {
  // Before drafting: out[i] becomes the chance that a draft is accepted to depth i + 1. Returns how
  // much of its lag behind its peers' rate may be chance.
  float Reach(std::span<float> out) const;
  // The text moves on, and may turn more or less predictable, so the likelihood fades.
  RateWeights Likelihood() const;
  RateWeights Belief() const;

  Peers* peers = nullptr;
  // How well each rate explains its drafts. Kept apart from the prior, which goes on learning.
  RateWeights likelihood;
  int unjudged_tokens = 0;
  // How often it gets a draft when it asks for one.
  float offer_rate = 1;
};

class AcceptanceModel {
 public:
  RequestAcceptance Begin(const Request& request);
  // After drafting: out[i] becomes the chance that node i is accepted.
  void Chances(const RequestAcceptance& request, const Draft& draft, std::span<float> out) const;
  // A step asked for a draft. `draft` is all that was proposed, or null.
  void Learn(RequestAcceptance& request, const RequestReport& report, const Draft* draft);

 private:
  // 1, and the log-odds of the request's rate and of what the proposer says of a node.
  using Features = std::array<float, 3>;

  float Chance(const Features& features) const;

  // By tenths of temperature.
  std::map<int, Peers> peers_;
  // Of a logistic regression, so that confidences count as far as they have proved true.
  Features weights_ = {0, 0.5F, 0.5F};
};

}  // namespace outrider::adaptive
