#include "acceptance.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

namespace outrider::adaptive {
namespace {

// Peers remember about this many drafts.
constexpr float kRememberedDrafts = 400;
// Of every prior, so that no rate is ever ruled out.
constexpr float kDoubt = 0.03F;
// A request's rate is taken to change once in this many tokens.
constexpr float kTokensAtOneRate = 200;
constexpr float kOfferStep = 0.15F;
constexpr float kRegressionStep = 0.02F;

float Sum(const RateWeights& weights) { return std::reduce(weights.begin(), weights.end()); }

float LogOdds(float chance) {
  // Certainty could not be corrected.
  chance = std::clamp(chance, kRates.front(), kRates.back());
  return std::log(chance / (1 - chance));
}

float RateOdds(const RequestAcceptance& request) {
  float rate = 0;
  request.Reach({&rate, 1});
  return LogOdds(rate);
}

// Of a node, given its parent.
float StatedOdds(const Draft& draft, int node) {
  const float before = draft.confidence[draft.parent[node]];
  return before > 0 ? LogOdds(draft.confidence[node] / before) : 0;
}

}  // namespace

void Peers::Age() {
  if (Sum(prior) < kRememberedDrafts / 4) return;
  for (float& weight : prior) weight -= weight / kRememberedDrafts;
}

RateWeights RequestAcceptance::Likelihood() const {
  const float kept = std::exp(-static_cast<float>(unjudged_tokens) / kTokensAtOneRate);
  const RateWeights& prior = peers->prior;
  const float mean =
      std::inner_product(prior.begin(), prior.end(), likelihood.begin(), 0.0F) / Sum(prior);
  RateWeights faded = likelihood;
  for (float& weight : faded) weight = kept * weight / mean + 1 - kept;
  return faded;
}

RateWeights RequestAcceptance::Belief() const {
  const float doubt = kDoubt * Sum(peers->prior) / kRates.size();
  RateWeights belief = Likelihood();
  for (size_t i = 0; i < belief.size(); ++i) belief[i] *= peers->prior[i] + doubt;
  const float total = Sum(belief);
  for (float& weight : belief) weight /= total;
  return belief;
}

float RequestAcceptance::Reach(std::span<float> out) const {
  RateWeights weights = Belief();
  std::array<float, kMaxDraftNodes> moments;
  for (size_t level = 0; level < std::max<size_t>(out.size(), 2); ++level) {
    for (size_t i = 0; i < weights.size(); ++i) weights[i] *= kRates[i];
    moments[level] = Sum(weights);
  }
  std::copy_n(moments.begin(), out.size(), out.begin());
  const float deviation = std::sqrt(std::max(moments[1] - moments[0] * moments[0], 0.0F));
  const RateWeights& prior = peers->prior;
  const float usual =
      std::inner_product(prior.begin(), prior.end(), kRates.begin(), 0.0F) / Sum(prior);
  return std::clamp(usual - moments[0], 0.0F, 2 * deviation);
}

RequestAcceptance AcceptanceModel::Begin(const Request& request) {
  const auto tenths =
      static_cast<int>(std::ceil(std::min(request.sampling.temperature, 2.0F) * 10 - 0.01F));
  const auto [peers, is_new] = peers_.try_emplace(tenths);
  // Hopeful, since only drafting shows the truth, and worth a few drafts.
  if (is_new)
    std::ranges::transform(kRates, peers->second.prior.begin(),
                           [](float rate) { return (0.3F + rate) / 2; });
  RequestAcceptance state = {.peers = &peers->second, .offer_rate = peers->second.offer_rate};
  state.likelihood.fill(1);
  return state;
}

float AcceptanceModel::Chance(const Features& features) const {
  return 1 / (1 + std::exp(-std::inner_product(features.begin(), features.end(), weights_.begin(),
                                               0.0F)));
}

void AcceptanceModel::Chances(const RequestAcceptance& request, const Draft& draft,
                              std::span<float> out) const {
  const float rate_odds = RateOdds(request);
  out[0] = 1;
  for (int node = 1; node < draft.size; ++node) {
    out[node] = out[draft.parent[node]] * Chance({1, rate_odds, StatedOdds(draft, node)});
  }
}

void AcceptanceModel::Learn(RequestAcceptance& request, const RequestReport& report,
                            const Draft* draft) {
  Peers& peers = *request.peers;
  const float offered = draft != nullptr ? 1 : kRates.front();
  request.offer_rate = std::lerp(request.offer_rate, offered, kOfferStep);
  peers.offer_rate = std::lerp(peers.offer_rate, offered, 1 / Sum(peers.prior));
  if (draft == nullptr) return;

  uint64_t path = 1;
  float hits = 0;
  for (int node = report.last_node; node > 0; node = draft->parent[node]) {
    path |= uint64_t{1} << node;
    ++hits;
  }
  // Of the guesses after the last accepted one: whether there are any, and the chance of those that
  // were trimmed. To leave those out would flatter the rate, since they are the unlikely ones.
  bool goes_on = false;
  float untested = 0;
  const float rate_odds = RateOdds(request);
  for (int node = 1; node < draft->size; ++node) {
    const int parent = draft->parent[node];
    if ((path >> parent & 1) == 0) continue;
    const Features features = {1, rate_odds, StatedOdds(*draft, node)};
    const float chance = Chance(features);
    goes_on |= parent == report.last_node;
    if (node > report.verified) {
      if (parent == report.last_node) untested = std::min(untested + chance, 1.0F);
      continue;
    }
    const float error = static_cast<float>(path >> node & 1) - chance;
    for (size_t i = 0; i < features.size(); ++i)
      weights_[i] += kRegressionStep * error * features[i];
  }
  hits += untested;
  const float misses = goes_on ? 1 - untested : 0;
  request.likelihood = request.Likelihood();
  request.unjudged_tokens = 0;
  for (size_t i = 0; i < kRates.size(); ++i) {
    request.likelihood[i] *= std::pow(kRates[i], hits) * std::pow(1 - kRates[i], misses);
  }
  const RateWeights belief = request.Belief();
  for (size_t i = 0; i < belief.size(); ++i) {
    peers.prior[i] += belief[i] - peers.prior[i] / kRememberedDrafts;
  }
}

}  // namespace outrider::adaptive
