#include "acceptance.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

namespace outrider::adaptive {
namespace {

// Greedy, and then tenths of temperature.
constexpr int kTemperatureClasses = 21;
// A population remembers about this many drafts, and counts its fallback as this many.
constexpr float kRememberedDrafts = 400;
constexpr float kFallbackDrafts = 4;
constexpr float kKept = 1 - 1 / kRememberedDrafts;
// Of every prior, so that no rate is ever ruled out.
constexpr float kDoubt = 0.03F;
// A request's rate is taken to change once in this many tokens.
constexpr float kTokensAtOneRate = 200;
constexpr float kOfferRate = 0.15F;
constexpr float kPopulationOfferRate = 0.01F;
constexpr float kLeastOfferRate = 0.02F;

// What an OddsShift counts as known at first, and at most.
struct Inertia {
  float least;
  float most;
};
constexpr Inertia kBinInertia = {1, 100};
constexpr Inertia kRequestInertia = {8, 16};

void Normalize(RateWeights& weights) {
  const float total = std::reduce(weights.begin(), weights.end());
  for (float& weight : weights) weight /= total;
}

void Move(OddsShift& odds, const Inertia& inertia, float chance, bool happened) {
  odds.information =
      std::min(std::max(odds.information, inertia.least) + chance * (1 - chance), inertia.most);
  odds.shift =
      std::clamp(odds.shift + ((happened ? 1.0F : 0.0F) - chance) / odds.information, -6.0F, 6.0F);
}

// What the proposer says of a node, given its parent. Certainty could not be corrected.
float Stated(const Draft& draft, int node) {
  const float before = draft.confidence[draft.parent[node]];
  return std::clamp(before > 0 ? draft.confidence[node] / before : 0.5F, 0.01F, 0.99F);
}

}  // namespace

AcceptanceModel::AcceptanceModel() : by_temperature_(kTemperatureClasses) {
  // Hopeful, since only drafting shows the truth.
  std::ranges::transform(kRates, first_prior_.begin(), [](float rate) { return 0.3F + rate; });
  Normalize(first_prior_);
  all_.prior = untried_prior_ = first_prior_;
  for (Population& population : by_temperature_) population.prior = first_prior_;
}

RequestAcceptance AcceptanceModel::Begin(const Request& request) const {
  const float tenths = std::ceil(std::min(request.sampling.temperature, 100.0F) * 10 - 0.01F);
  RequestAcceptance state = {std::clamp(static_cast<int>(tenths), 0, kTemperatureClasses - 1)};
  state.likelihood.fill(1);
  const Population& population = by_temperature_[state.temperature_class];
  state.offer_rate = population.has_asked ? population.offer_rate : all_.offer_rate;
  return state;
}

RateWeights AcceptanceModel::Belief(const RequestAcceptance& request) const {
  const Population& population = by_temperature_[request.temperature_class];
  RateWeights belief = population.has_asked ? population.prior : untried_prior_;
  for (size_t i = 0; i < belief.size(); ++i) belief[i] *= request.likelihood[i];
  Normalize(belief);
  return belief;
}

float AcceptanceModel::Reach(const RequestAcceptance& request, std::span<float> out) const {
  RateWeights weights = Belief(request);
  float mean = 0;
  float square = 0;
  for (size_t i = 0; i < weights.size(); ++i) {
    mean += weights[i] * kRates[i];
    square += weights[i] * kRates[i] * kRates[i];
  }
  for (float& chance : out) {
    for (size_t i = 0; i < weights.size(); ++i) weights[i] *= kRates[i];
    chance = std::reduce(weights.begin(), weights.end());
  }
  return std::sqrt(std::max(square - mean * mean, 0.0F));
}

float AcceptanceModel::PeersRate(const RequestAcceptance& request) const {
  const Population& population = by_temperature_[request.temperature_class];
  return (population.hits + 1) / (population.hits + population.misses + 1);
}

OddsShift& AcceptanceModel::BinOf(const RequestAcceptance& request, int proposer, float stated) {
  const size_t table = 2 * proposer + (request.temperature_class > 0 ? 1 : 0);
  if (table >= calibration_.size()) calibration_.resize(table + 1);
  return calibration_[table][static_cast<int>(stated * kConfidenceBins)];
}

float AcceptanceModel::Conditional(const RequestAcceptance& request, int proposer,
                                   const Draft& draft, int node) {
  const float stated = Stated(draft, node);
  const float shift = BinOf(request, proposer, stated).shift + request.odds.shift;
  return stated / (stated + (1 - stated) * std::exp(-shift));
}

void AcceptanceModel::Chances(const RequestAcceptance& request, int proposer, const Draft& draft,
                              std::span<float> out) {
  out[0] = 1;
  for (int node = 1; node < draft.size; ++node) {
    out[node] = out[draft.parent[node]] * Conditional(request, proposer, draft, node);
  }
}

void AcceptanceModel::Learn(RequestAcceptance& request, const RequestReport& report,
                            const Draft* draft) {
  const float offered = draft != nullptr ? 1 : kLeastOfferRate;
  request.offer_rate = std::lerp(request.offer_rate, offered, kOfferRate);
  Population& population = by_temperature_[request.temperature_class];
  if (!population.has_asked)
    population = {.prior = untried_prior_, .offer_rate = all_.offer_rate, .has_asked = true};
  for (Population* one : {&population, &all_}) {
    one->offer_rate = std::lerp(one->offer_rate, offered, kPopulationOfferRate);
  }
  if (draft == nullptr) return;

  uint64_t path = 1;
  float hits = 0;
  for (int node = report.last_node; node > 0; node = draft->parent[node]) {
    path |= uint64_t{1} << node;
    ++hits;
  }
  // Of the guesses after the last accepted one: whether any was tested, and the chance of the rest.
  bool tested = false;
  float untested = 0;
  for (int node = 1; node < draft->size; ++node) {
    const int parent = draft->parent[node];
    if ((path >> parent & 1) == 0) continue;
    const float chance = Conditional(request, report.proposer, *draft, node);
    if (node > report.verified) {
      if (parent == report.last_node) untested += chance;
      continue;
    }
    tested |= parent == report.last_node;
    const bool accepted = (path >> node & 1) != 0;
    Move(BinOf(request, report.proposer, Stated(*draft, node)), kBinInertia, chance, accepted);
    Move(request.odds, kRequestInertia, chance, accepted);
  }
  // Trimming drops the unlikely guesses, so to count only the tested ones would flatter the rate.
  const bool trimmed = !tested && untested > 0;
  untested = std::min(untested, 1.0F);
  LearnRate(request, hits + (trimmed ? untested : 0),
            trimmed ? 1 - untested : (tested ? 1.0F : 0.0F));
}

void AcceptanceModel::LearnRate(RequestAcceptance& request, float hits, float misses) {
  static const auto logs = [] {
    std::array<std::pair<float, float>, kRates.size()> both;
    std::ranges::transform(kRates, both.begin(),
                           [](float rate) { return std::pair{std::log(rate), std::log1p(-rate)}; });
    return both;
  }();
  for (size_t i = 0; i < kRates.size(); ++i) {
    const float likelihood = std::exp(hits * logs[i].first + misses * logs[i].second);
    request.likelihood[i] = request.likelihood[i] * likelihood + 1e-20F;
  }
  Normalize(request.likelihood);

  const RateWeights belief = Belief(request);
  Population& population = by_temperature_[request.temperature_class];
  for (Population* one : {&all_, &population}) {
    for (size_t i = 0; i < belief.size(); ++i) {
      one->counts[i] = one->counts[i] * kKept + belief[i];
    }
  }
  population.hits = population.hits * kKept + hits;
  population.misses = population.misses * kKept + misses;
  SetPrior(all_, first_prior_);
  std::ranges::transform(all_.prior, first_prior_, untried_prior_.begin(),
                         [](float a, float b) { return std::midpoint(a, b); });
  SetPrior(population, untried_prior_);
}

void AcceptanceModel::SetPrior(Population& population, const RateWeights& fallback) const {
  RateWeights& prior = population.prior;
  for (size_t i = 0; i < prior.size(); ++i) {
    prior[i] = population.counts[i] + kFallbackDrafts * fallback[i];
  }
  Normalize(prior);
  for (size_t i = 0; i < prior.size(); ++i) prior[i] = std::lerp(prior[i], first_prior_[i], kDoubt);
}

void AcceptanceModel::Age(RequestAcceptance& request, int tokens) const {
  const float changed = std::min(static_cast<float>(tokens) / kTokensAtOneRate, 1.0F);
  const RateWeights& prior = by_temperature_[request.temperature_class].prior;
  const float evidence =
      std::inner_product(prior.begin(), prior.end(), request.likelihood.begin(), 0.0F);
  for (float& likelihood : request.likelihood) {
    likelihood = (1 - changed) * likelihood / evidence + changed;
  }
  request.odds.shift *= 1 - changed;
}

}  // namespace outrider::adaptive
