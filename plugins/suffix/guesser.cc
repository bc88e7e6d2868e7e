#include "guesser.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "outrider/noise.h"

namespace outrider::suffix {
namespace {

// The weights were fitted to SmolLM2's answers.
constexpr float kWeightOfTheUnknown = 0.25F;
// By the context's length. The first are for each remembered row.
constexpr std::array<float, kLongestContext> kRecycledWeights = {0.45F, 0.55F, 1.3F};
constexpr std::array<float, kLongestContext> kWarmWeights = {0.5F, 0.5F, 1};
// All matches together weigh this, times powers of the longest's length and of their count.
constexpr float kMatchWeight = 0.18F;
constexpr float kPowerOfLength = 1.4F;
constexpr float kPowerOfCount = 0.67F;
// An edit goes on from the last version of a text.
constexpr float kFadingOfMatches = 0.2F;
// Less than 1, since the logits that the noise is added to are known only roughly.
constexpr float kNoiseWeight = 0.6F;

}  // namespace

std::span<const Successor> Guesser::Guess(const Evidence& evidence, const Ending& ending,
                                          int position) {
  votes_.clear();
  others_ = kWeightOfTheUnknown;
  CountMatches(evidence, ending);
  for (int length = 1; length <= kLongestContext; ++length) {
    if (const Successors* own = evidence.recycled.Find(ending, length))
      CountSuccessors(*own, kRecycledWeights[length - 1] * own->rows);
    if (const Successors* warm = evidence.warm.Find(ending, length))
      CountSuccessors(*warm, kWarmWeights[length - 1] * warm->rows / (warm->rows + 1));
  }
  if (!evidence.sampling.Greedy()) ShareNoise(evidence.sampling, position);
  float total = others_;
  for (const Successor& vote : votes_) total += vote.chance;
  for (Successor& vote : votes_) vote.chance /= total;
  return votes_;
}

void Guesser::CountMatches(const Evidence& evidence, const Ending& ending) {
  matches_.clear();
  evidence.index.Find(evidence.text, ending, evidence.longest_match, 0, matches_);
  if (const AnswersOfSalt* past = evidence.past)
    past->index.Find(past->text, ending, evidence.longest_match, past->first, matches_);
  longest_ = 0;
  if (matches_.empty()) return;
  longest_ = std::ranges::max(matches_, {}, &Match::length).length;
  float total = 0;
  for (const Match& match : matches_) {
    const float share = static_cast<float>(match.length) / longest_;
    const float weight = share * share * share / (1 + kFadingOfMatches * match.age);
    Vote(match.next, weight);
    total += weight;
  }
  const float weight = kMatchWeight * std::pow(static_cast<float>(longest_), kPowerOfLength) *
                       std::pow(total, kPowerOfCount) / total;
  for (Successor& vote : votes_) vote.chance *= weight;
}

void Guesser::CountSuccessors(const Successors& successors, float weight) {
  others_ += weight;
  for (const auto& [token, chance] : successors.likeliest) {
    if (chance == 0) continue;
    Vote(token, weight * chance);
    others_ -= weight * chance;
  }
}

void Guesser::Vote(TokenId token, float weight) {
  const auto known = std::ranges::find(votes_, token, &Successor::token);
  if (known == votes_.end()) return votes_.push_back({token, weight});
  known->chance += weight;
}

// The target will draw under this noise, so it tells which guesses are in luck.
void Guesser::ShareNoise(const SamplingSettings& sampling, int position) {
  const uint64_t key = NoiseKey(sampling.seed, position, NoiseUse::kTarget);
  const float weight = kNoiseWeight * std::min(sampling.temperature, 1.0F);
  for (Successor& vote : votes_)
    vote.chance *= std::exp(weight * GumbelFromBits(RandomBits(key, vote.token)));
}

}  // namespace outrider::suffix
